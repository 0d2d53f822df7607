"""A second device, `sim`, whose tensors lie in host memory and yet refuse to mix with the host's, as CUDA's do.

It shows that each tensor is put where it belongs, on the paths that a GPU takes. It shows nothing of a GPU's kernels,
memory or NCCL. Importing it changes torch for good, so only a process of its own may do that.
"""

from contextlib import nullcontext

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

VIEWS = {"as_strided", "view", "_reshape_alias", "unfold", "set_"}
COPIES = {"_copy_from", "_copy_from_and_resize"}  # these may cross
INDEXING = {"index", "index_put_", "_index_put_impl_"}  # their indices may be on the host
CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


class Backend(_DummyBackendModule):
    get_rng_state = staticmethod(lambda *_: torch.get_rng_state())
    set_rng_state = staticmethod(lambda *_: None)
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16])
    device = staticmethod(lambda *_: nullcontext())


def is_sim(x):
    return isinstance(x, torch.Tensor) and x.device.type == "sim"


def on_host(x):
    """The same memory, as a CPU tensor."""
    if isinstance(x, torch.device):
        return torch.device("cpu")
    if not is_sim(x):
        return x
    return torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().host, x.storage_offset(), x.shape, x.stride())


def on_sim(x, into=None):
    """The same memory, as a tensor of this device."""
    if not isinstance(x, torch.Tensor):
        return x
    x = torch.zeros(x.shape, dtype=x.dtype) if x._is_zerotensor() else x
    host = x.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), SIM, host.nbytes())
    storage.host = host
    into = torch._C._acc.create_empty_tensor((0,), x.dtype) if into is None else into
    point_at = torch.ops.aten.set_.source_Storage_storage_offset
    point_at.redispatch(CPU_KERNELS, into, storage, x.storage_offset(), x.shape, x.stride())
    return into


def refuse_host_arguments(operator, args, kwargs):
    """As on CUDA, a host tensor with no dimensions counts as a number."""
    checked = (args[0], args[2:], kwargs) if operator._opname in INDEXING else (args, kwargs)
    for x in tree_leaves(checked):
        if isinstance(x, torch.Generator) or (isinstance(x, torch.Tensor) and x.is_cpu and x.ndim):
            raise RuntimeError(f"{operator}: expected all tensors and generators on one device, found {SIM} and cpu")


def kernel(operator, *args, **kwargs):
    """Every operator of this device: the CPU's, on the same memory."""
    name, pairs = operator._opname, []
    if name in VIEWS:
        return operator.redispatch(CPU_KERNELS, *args, **kwargs)

    def lower(x):
        pairs.append((x, on_host(x)))
        return pairs[-1][1]

    host_args, host_kwargs = tree_map(lower, (args, kwargs))
    if name in COPIES:
        source, target = host_args[:2]
        result = (target.resize_(source.shape) if name == "_copy_from_and_resize" else target).copy_(source)
    else:
        refuse_host_arguments(operator, args, kwargs)
        if name == "remainder":  # a number arrives bare, and this operator alone insists on a tensor
            host_args = tuple(map(torch.as_tensor, host_args))
        result = operator(*host_args, **host_kwargs)
    for x, host in pairs:
        if is_sim(x) and (x.shape, x.stride()) != (host.shape, host.stride()):  # an `out=` was resized
            on_sim(host, x)
    given = {id(host): x for x, host in pairs}
    return tree_map(lambda x: given[id(x)] if id(x) in given else on_sim(x), result)


_setup_privateuseone_for_python_backend("sim", Backend())
SIM = torch.device("sim", 0)
torch.__future__.set_swap_module_params_on_conversion(True)  # as on CUDA, `model.to` keeps each Parameter object
library = torch.library.Library("_", "IMPL")
library.fallback(kernel, "PrivateUse1")
