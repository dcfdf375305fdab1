"""Seeds for tasks that may run in any order."""

import hashlib


def child_seed(seed: int, *task: str | int) -> int:
    """A 32-bit seed that depends only on the parent seed and the task's name."""
    return int.from_bytes(hashlib.sha256(repr((seed, *task)).encode()).digest()[:4])
