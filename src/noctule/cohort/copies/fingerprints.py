"""How a model recognises its training scans and patients without keeping names or pictures."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from noctule.cohort.case import spelling_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.copies.landmarks import Landmarks
from noctule.cohort.copies.search import find_known
from noctule.cohort.copies.signatures import PROBES, Signature
from noctule.cohort.patients.clues import is_placeholder
from noctule.cohort.profiles import THUMBNAIL, Profile
from noctule.foundation.types import Array

FREQUENCIES = np.arange(3, 23)
BASIS = np.cos(np.pi * np.outer(FREQUENCIES, np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
AGREEMENT = 0.9  # share of equal bits: real copies reach 0.98, different patients under 0.86


def fingerprint(cohort: Cohort, rows: Array) -> dict[str, Array]:
    """Hashes of these rows' pictures and of their patients' ids, in no telling order."""
    profiles = sorted((cohort.profiles[row] for row in rows), key=lambda profile: profile.digest)
    salt = hashlib.sha256("".join(profile.digest for profile in profiles).encode()).digest()
    pictured = [profile for profile in profiles if not profile.blank]
    signatures = [profile.miniature.signature for profile in pictured or profiles[:1]]
    return {
        "salt": np.frombuffer(salt, np.uint8).copy(),
        "patients": np.unique(_hash({i for row in rows for i in cohort.patients.ids[row]}, salt)),
        "pictures": np.packbits(_signs(pictured) > 0, axis=1),
        "landmark_counts": np.array([len(each.landmarks.codes) for each in signatures]),
        "landmark_codes": np.concatenate([s.landmarks.codes for s in signatures]).view(np.int64),
        "landmark_frames": np.concatenate([each.landmarks.frames for each in signatures]),
        "bends": np.reshape([each.bends for each in signatures], (-1, PROBES.shape[1])),
    }


def recognise(seen: Mapping[str, Array], cohort: Cohort) -> tuple[Array, Array]:
    """Marks the cases whose picture or a copy was seen, and those whose patient's id was."""
    pictured = _unmoved_copies(seen["pictures"], cohort)
    if finds_moved_copies(seen):
        pictured |= find_known(_signatures(seen), [each.miniature for each in cohort.profiles])
    known, salt = set(seen["patients"].tolist()), seen["salt"].tobytes()
    # Scans of a single person have an id that the cohort itself could make nothing of.
    tagged = (profile.tags.get("PatientID", "") for profile in cohort.profiles)
    ids = (
        own if own or is_placeholder(tag) else {tag}
        for own, tag in zip(cohort.patients.ids, tagged, strict=True)
    )
    named = np.array([not known.isdisjoint(_hash(each, salt).tolist()) for each in ids])
    return pictured & [not profile.blank for profile in cohort.profiles], named


def finds_moved_copies(seen: Mapping[str, Array]) -> bool:
    """Whether the model has landmarks. One of format 1 has only a hash of each whole picture."""
    return "bends" in seen


def _signatures(seen: Mapping[str, Array]) -> list[Signature]:
    ends = np.cumsum(seen["landmark_counts"])[:-1]
    codes = np.split(seen["landmark_codes"].view(np.uint64), ends)
    frames = np.split(seen["landmark_frames"], ends)
    return list(map(Signature, map(Landmarks, codes, frames), seen["bends"]))


def _unmoved_copies(hashes: Array, cohort: Cohort) -> Array:
    """By the hash of the whole picture, which also serves one too plain to have landmarks."""
    known = 2 * np.unpackbits(hashes, axis=1).astype(np.float32) - 1
    # Mirroring a picture negates its odd frequencies.
    odd, even = (-1.0) ** FREQUENCIES, np.ones(len(FREQUENCIES))
    flips = [np.outer(down, across).ravel() for down in (even, odd) for across in (even, odd)]
    likeness = []
    for start in range(0, len(cohort.profiles), 512):
        signs = _signs(cohort.profiles[start : start + 512])
        each = [((signs * flip).astype(np.float32) @ known.T).max(1, initial=0) for flip in flips]
        likeness.append(np.max(each, axis=0))
    return np.asarray(np.concatenate(likeness) >= (2 * AGREEMENT - 1) * len(FREQUENCIES) ** 2)


def _signs(profiles: Iterable[Profile]) -> Array:
    signs = [np.where(BASIS @ profile.thumbnail @ BASIS.T > 0, 1, -1) for profile in profiles]
    return np.array(signs, np.int8).reshape(len(signs), len(FREQUENCIES) ** 2)


def _hash(ids: Iterable[str], salt: bytes) -> Array:
    keys = (spelling_key(each).encode(errors="replace") for each in ids)
    return np.frombuffer(
        b"".join(hashlib.blake2b(k, digest_size=8, key=salt).digest() for k in keys), np.int64
    )
