"""A simulated second device: it computes on the CPU, but refuses what CUDA refuses.

That finds tensors left on the wrong device. It says nothing of a GPU's speed or rounding.
`install` changes torch for good, so it needs a process of its own.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from noctule.foundation import hardware

aten = torch.ops.aten
DEVICE = torch.device("privateuseone:0")
MOVES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
LIBRARIES = []


class Far(torch.Tensor):
    """A tensor on the device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs, packet = kwargs or {}, operation.overloadpacket
        # CUDA takes indices and single numbers from the CPU, and nothing else.
        operands = (args[0], *args[2:]) if packet in INDEXING else (args, kwargs)
        for each in tree_leaves(operands) if packet not in MOVES else ():
            if isinstance(each, torch.Tensor) and not isinstance(each, Far) and each.ndim:
                raise RuntimeError(f"{operation} was given tensors on two devices")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{operation} was given the CPU's generator")
        near, options = tree_map_only(Far, lambda each: each.held, (args, kwargs))
        result = operation(*near, **options | ({"device": "cpu"} if "device" in options else {}))
        if packet is aten.copy_:
            return args[0]
        if options.get("device") == torch.device("cpu"):
            return result
        result = tree_map_only(torch.Tensor, Far, result)
        if result is None:
            return None
        return return_and_correct_aliasing(operation, args, kwargs, result)


def install():
    """Make this device the one that Noctule chooses."""
    _setup_privateuseone_for_python_backend("privateuseone")
    torch.privateuseone.get_amp_supported_dtype = lambda: [torch.bfloat16]
    LIBRARIES.append(library := torch.library.Library("aten", "IMPL", "PrivateUse1"))

    def create(operation):
        return lambda *args, **options: Far(operation(*args, **options | {"device": "cpu"}))

    for operation in (aten.empty.memory_format, aten.empty_strided.default):
        library.impl(operation, create(operation))
    library.impl(aten._copy_from.default, lambda source, into, _=False: into.held.copy_(source))
    real = hardware.Hardware
    hardware.Hardware = lambda device, *rest: real(DEVICE, *rest)
