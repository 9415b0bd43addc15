"""A simulated accelerator. It computes on the CPU, and rejects mixed devices and `.numpy()` as CUDA does.

Registering a device is irreversible, so only a process of its own may call `register_device`.
"""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
DEVICE_TYPE = "simulated"
TRANSFERS = (aten.copy_, aten._to_copy, aten.to)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)  # these take CPU indices
libraries = []  # a collected library would unregister its kernels


class DeviceTensor(torch.Tensor):
    operation_count = 0
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=f"{DEVICE_TYPE}:0",
        )
        tensor.host_values = values
        return tensor

    def new_tensor(self, data):
        return DeviceTensor(self.host_values.new_tensor(data))

    def tolist(self):
        return self.host_values.tolist()

    def __reduce_ex__(self, protocol):
        return self.host_values.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return dispatch(operator, *arguments, **(options or {}))


def check_devices(operator, arguments, options):
    if operator.overloadpacket in TRANSFERS:
        return
    if operator.overloadpacket in INDEXING and isinstance(arguments[0], DeviceTensor):
        arguments = arguments[2:]
    for value in tree_leaves((arguments, options)):
        if isinstance(value, torch.Tensor) and not isinstance(value, DeviceTensor) and value.ndim:
            raise RuntimeError(f"Expected all tensors to be on the same device in {operator}.")


def dispatch(operator, *arguments, **options):
    """Run `operator` on the host values of its arguments, and put the results on the requested device."""
    DeviceTensor.operation_count += 1
    is_on_device = options.get("device") is None or options["device"].type == DEVICE_TYPE
    check_devices(operator, arguments, options)
    inputs = {}

    def unwrap(value):
        if isinstance(value, torch.Tensor):
            host_values = getattr(value, "host_values", value)
            inputs[id(host_values)] = value
            return host_values
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        if operator._schema.is_mutable and id(value) in inputs:
            return inputs[id(value)]
        return DeviceTensor(value) if is_on_device else value

    return tree_map(wrap, operator(*tree_map(unwrap, arguments), **tree_map(unwrap, options)))


def construct_on_host(constructor, *arguments, device=None, **options):
    """Call a `constructor` that copies Python data, which torch does with tensor subclasses disabled."""
    return constructor(*arguments, **options).to(device)


def register_device():
    """Register the simulated device with torch, and return it."""
    _setup_privateuseone_for_python_backend(DEVICE_TYPE)
    getattr(torch, DEVICE_TYPE).get_amp_supported_dtype = lambda: [torch.bfloat16]
    torch.autograd.set_multithreading_enabled(False)
    torch.tensor = partial(construct_on_host, torch.tensor)
    torch.as_tensor = partial(construct_on_host, torch.as_tensor)
    factories = torch.library.Library("aten", "IMPL")
    for operator in (aten.empty.memory_format, aten.empty_strided.default):
        factories.impl(operator, partial(dispatch, operator), "PrivateUse1")
    fallbacks = torch.library.Library("_", "IMPL")
    fallbacks.fallback(dispatch, "PrivateUse1")
    libraries.extend([factories, fallbacks])
    return torch.device(DEVICE_TYPE, 0)
