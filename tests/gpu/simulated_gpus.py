"""GPUs for a PyTorch that has none: host memory that says it is on cuda:1, say, or on xpu:0.

A storage carries the name of its device, so views and parameters need no class of their own. A
function mode answers for it, and holds the caller to PyTorch's rules:

- Tensors of different devices do not mix, and NumPy gets none from a GPU.
- An operation that would wait for a GPU is reported to `on_wait`.
- The GPUs never catch up by themselves. A copy to the host that does not wait holds rubbish, and
  its event is not complete, until something does wait.
"""

import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
RUBBISH = 0x5A
# What transformers asks, to choose how experts multiply.
PROPERTIES = SimpleNamespace(major=8, minor=0, memory_clock_rate=10**6, memory_bus_width=4096)
# The attribute of a stream that has its address.
ADDRESS = {"cuda": "cuda_stream", "xpu": "sycl_queue"}

# The host needs the numbers, or the size of the result depends on them.
READS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"),
    *("__repr__", "__format__", "equal", "allclose", "is_nonzero", "nonzero", "argwhere"),
    *("masked_select", "unique", "unique_consecutive", "bincount", "__reduce_ex__"),
}
# These take tensors of any devices.
MIXES = {"_has_compatible_shallow_copy_type", "_parse_to", "expand_as", "view_as", "__set__"}
# These never make a tensor on another's device.
PLAIN = {"__hash__", "data_ptr", "dim", "size", "numel", "stride", "untyped_storage", "__len__"}


def device_of(tensor):
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # only the references use vmap
        return CPU
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "simulated_device", tensor.device)


def _tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _tensors(each)


def _is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "simulated_pin")


class _Event:
    def __init__(self, gpus):
        self._gpus, self._recorded = gpus, gpus.waits_so_far

    def query(self):
        return self._gpus.waits_so_far > self._recorded

    def synchronize(self):
        self._gpus.wait("Event.synchronize")


class SimulatedGpus(TorchFunctionMode):
    def __init__(self, kind, count, stream_address=0):
        super().__init__()
        self._kind, self._count, self._stream_address = kind, count, stream_address
        self._kept = threading.local()
        self.on_wait = lambda operation: None
        self.waits_so_far = 0
        self._on_their_way = []

    def wait(self, operation):
        self.on_wait(operation)
        self.catch_up()

    def catch_up(self):
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            while self._on_their_way:
                target, numbers = self._on_their_way.pop()
                target.copy_(numbers)
        self.waits_so_far += 1

    @contextmanager
    def keeping(self):
        """A GPU's allocator reuses memory in the order of the stream, but the host's does at once.

        So the tensors that this thread makes meanwhile are kept until the end.
        """
        outer, self._kept.tensors = getattr(self._kept, "tensors", None), []
        try:
            yield
        finally:
            self._kept.tensors = outer

    @contextmanager
    def installed(self):
        """Also in the threads that are started meanwhile."""
        stream = SimpleNamespace(**{ADDRESS[self._kind]: self._stream_address})
        stream.record_event = lambda: _Event(self)
        answers = {
            "is_available": lambda: True,
            "device_count": lambda: self._count,
            "current_device": lambda: 0,
            "set_device": lambda device: None,
            "current_stream": lambda device=None: stream,
            "is_current_stream_capturing": lambda: False,
            "get_device_properties": lambda device=None: PROPERTIES,
            "get_device_capability": lambda device=None: (PROPERTIES.major, PROPERTIES.minor),
            "synchronize": lambda device=None: self.wait("synchronize"),
        }
        run = threading.Thread.run

        def run_inside(thread):
            with self:
                run(thread)

        with ExitStack() as stack:
            module = torch.get_device_module(self._kind)
            known = {name: answer for name, answer in answers.items() if hasattr(module, name)}
            stack.enter_context(mock.patch.multiple(module, **known))
            # So that a host asks for no streams or graphs of its own.
            stack.enter_context(mock.patch("torch.accelerator.is_available", return_value=False))
            stack.enter_context(mock.patch.object(threading.Thread, "run", run_inside))
            yield stack.enter_context(self)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if function is torch.device and args and isinstance(args[0], int):
            return self._named(args[0])
        if name in PLAIN or name in MIXES or function is torch.device:
            return function(*args, **kwargs)
        if getattr(function, "namespace", None) == "sinkwell":  # its kernel has to see the devices
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        if name in ("to", self._kind, "cpu", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "copy_":
            return self._copy(*args, **kwargs)
        if name == "pin_memory":
            return self._make(torch.empty_like, name, args[:1], {"pin_memory": True}).copy_(args[0])
        if kwargs.get("device") is not None or kwargs.get("pin_memory"):
            return self._make(function, name, args, kwargs)
        if name in ("__getitem__", "__setitem__"):
            return self._index(function, *args)
        device = self._common_device(name, [*args, *kwargs.values()])
        if device.type == self._kind:
            self._check_reading(name, args, kwargs)
        if name == "numpy" and kwargs.get("force"):
            return function(*args, **kwargs).copy()
        return self._put(function(*args, **kwargs), device)

    def _put(self, value, device):
        if device.type == self._kind:
            for tensor in _tensors(value):
                if not tensor.is_meta:
                    tensor.untyped_storage().simulated_device = device
            if (kept := getattr(self._kept, "tensors", None)) is not None:
                kept.append(value)
        return value

    def _named(self, device):
        is_number = isinstance(device, int)
        device = torch.device(self._kind, device) if is_number else torch.device(device)
        if device.type != self._kind:
            return device
        if (device.index or 0) >= self._count:
            raise RuntimeError(f"{self._kind} error: invalid device ordinal")
        return torch.device(self._kind, device.index or 0)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name not in ("device", "is_cpu", f"is_{self._kind}"):
            return getter(tensor)
        device = device_of(tensor)
        return device if name == "device" else name == f"is_{device.type}"

    def _common_device(self, name, values):
        """A number on the host goes with any device."""
        found = {device_of(t) for t in _tensors(values) if t.ndim or device_of(t) != CPU}
        if len(found) > 1 and any(device.type == self._kind for device in found):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} found "
                f"{' and '.join(sorted(map(str, found)))}!"
            )
        return next(iter(found), CPU)

    def _check_reading(self, name, args, kwargs):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {self._kind} device type tensor to numpy.")
        counts_on_device = name == "repeat_interleave" and len(list(_tensors(args))) > 1
        is_nonzero = name == "where" and len(args) == 1
        if name in READS or name == "numpy" or counts_on_device or is_nonzero:
            self.wait(name)

    def _make(self, function, name, args, kwargs):
        device = self._named(kwargs.get("device") or CPU)
        if name in ("as_tensor", "asarray", "tensor") and torch.is_tensor(args[0]):
            return self._move("to", args[0], device, kwargs.get("dtype"), copy=name == "tensor")
        if device.type == self._kind and name in ("as_tensor", "asarray", "tensor", "new_tensor"):
            self.wait(f"{name} from the host")
        options = {key: value for key, value in kwargs.items() if key != "pin_memory"}
        made = function(*args, **options | {"device": CPU if device.type == self._kind else device})
        if kwargs.get("pin_memory"):
            made.untyped_storage().simulated_pin = True
        if device.type == self._kind and name in ("as_tensor", "asarray"):
            made = made.clone()
        return self._put(made, device)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        source = device_of(tensor)
        target, dtype, non_blocking, layout = source, None, False, None
        if name == "cpu":
            target = CPU
        elif name == self._kind:
            target = self._named(next(iter(args), kwargs.get("device")) or 0)
        else:
            if args and isinstance(args[0], int):
                args = (self._named(args[0]), *args[1:])
            target, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
            if args and torch.is_tensor(args[0]):
                target = device_of(args[0])
            target = source if target is None else self._named(target)
        if "meta" in (source.type, target.type):
            return tensor.to(target if target.type == "meta" else CPU, dtype)
        options = {"memory_format": layout or torch.preserve_format}
        result = self._put(tensor.to(CPU, dtype, copy=copy or target != source, **options), target)
        self._transfer(tensor, result, non_blocking)
        return result

    def _copy(self, target, source, non_blocking=False):
        target.copy_(source)
        if torch.is_tensor(source):
            self._transfer(
                source, target, non_blocking and (_is_pinned(target) or _is_pinned(source))
            )
        return target

    def _transfer(self, source, result, non_blocking):
        route = device_of(source).type, device_of(result).type
        if route == (self._kind, "cpu") and non_blocking:
            self._on_their_way.append((result, result.clone()))
            result.untyped_storage().fill_(RUBBISH)
        elif route == (self._kind, "cpu"):
            self.wait("a copy to the host")
        # A GPU may wait for the stream to copy from memory that is not pinned.
        elif route == ("cpu", self._kind) and not (non_blocking and _is_pinned(source)):
            self.wait("a copy from the host")

    def _index(self, function, tensor, index, *value):
        device = device_of(tensor)
        for each in index if isinstance(index, tuple) else [index]:
            if isinstance(each, slice):
                if any(device_of(t) != CPU for t in _tensors([each.start, each.stop])):
                    self.wait("a slice by a tensor")
            elif torch.is_tensor(each) and device_of(each) != CPU:
                if each.ndim and device_of(each) != device:
                    raise RuntimeError("indices should be either on cpu or on the same device")
                is_fill = bool(value) and not torch.is_tensor(value[0])
                if each.ndim == 0 or (each.dtype == torch.bool and not is_fill):
                    self.wait("indexing by a mask or a number")
            elif device.type == self._kind and (isinstance(each, list) or getattr(each, "ndim", 0)):
                self.wait("indices from the host")
        for each in _tensors(value):
            if each.ndim and device_of(each) != device:
                if any(t.ndim for t in _tensors([index])):
                    self._common_device("index_put_", [tensor, each])
                self._transfer(each, tensor, non_blocking=False)
        return self._put(function(tensor, index, *value), device)
