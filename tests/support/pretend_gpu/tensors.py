"""Where each tensor lies, and which operations CUDA allows. A storage carries its GPU's index."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_WAITS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount, aten.equal}
_WAITS |= {aten._unique2, aten.unique_dim, aten.multinomial, aten.repeat_interleave}
_INDEXES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.dot}
_UNORDERED = {aten.grid_sampler_2d_backward, aten._upsample_bilinear2d_aa_backward}
_UNORDERED |= {aten._adaptive_avg_pool2d_backward, aten.reflection_pad2d_backward}
_CPU = torch.device("cpu")


def place_of(tensor):
    """Return the index of a tensor's GPU, or None on the host."""
    with torch._C.DisableTorchFunction():
        return None if tensor.is_sparse else getattr(tensor.untyped_storage(), "gpu", None)


def _put(tensor, place):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().gpu = place


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


class Kernels(TorchDispatchMode):
    """Checks each operation, and puts its results where its inputs are."""

    def __init__(self, runtime):
        super().__init__()
        self.runtime = runtime
        runtime.creating_on, runtime.is_moving = None, False

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        runtime, named = self.runtime, named or {}
        if runtime.is_moving or operation.namespace != "aten":
            return operation(*arguments, **named)
        given = list(_tensors([*arguments, *named.values()]))
        places = list(map(place_of, given))
        place = next((known for known in places if known is not None), None)
        if operation.overloadpacket is aten.lift_fresh and arguments[0].ndim:
            place = runtime.creating_on
            _put(arguments[0], place)
            if place is not None and runtime.capturing:
                runtime.fail("a copy from the host during a capture")
        elif place is not None:
            self._check(operation, arguments, given, places)
        elif not given:
            place = runtime.creating_on
        if place is not None and named.get("generator") is not None:
            runtime.fail(f"{operation} has a generator of the CPU")
        result = operation(*arguments, **named)
        if place is None:
            if runtime.capturing and torch.Tag.nondeterministic_seeded in operation.tags:
                runtime.note("a capture draws on the host, so each replay gets the same numbers")
        elif not operation.is_view:
            runtime.used.add(place)
            if not operation._schema.is_mutable:
                for tensor in _tensors([result]):
                    _put(tensor, place)
            if runtime.capturing:
                runtime.capturing.operations.append((operation, arguments, named, result))
        return result

    def _check(self, operation, arguments, given, places):
        runtime, name = self.runtime, operation.overloadpacket
        on_host = [t for t, place in zip(given, places, strict=True) if place is None]
        arrays_on_host = any(tensor.ndim and tensor.numel() for tensor in on_host)
        if set(places) - {None, runtime.device}:
            runtime.fail(f"{operation} uses the GPU of another process")
        if runtime.capturing:
            is_mask = name in _INDEXES and any(
                i.dtype == torch.bool for i in _tensors(arguments[1])
            )
            if name in _WAITS or is_mask:
                runtime.fail(f"{operation} waits for the device during a capture")
            if arrays_on_host or (name is aten.copy_ and on_host):
                runtime.fail(f"{operation} copies between host and device during a capture")
        writes_to_host = operation._schema.is_mutable and places[0] is None
        if name in _INDEXES:
            if places[0] is None:
                runtime.fail("a tensor on the host has an index on the GPU")
        elif name is not aten.copy_ and (arrays_on_host or writes_to_host):
            runtime.fail(f"{operation} has tensors on the host and on the GPU")
        if name in _PRODUCTS:
            runtime.use_workspace()
            if not given[0].is_floating_point():
                runtime.fail(f"{operation} has no kernel for integers")
        if name in _UNORDERED and torch.are_deterministic_algorithms_enabled():
            runtime.note(f"{operation} has no deterministic kernel")


class Calls(TorchFunctionMode):
    """Answers where a tensor is, moves it, and creates it on the GPU that is asked for."""

    def __init__(self, runtime):
        super().__init__()
        self.runtime = runtime

    def __torch_function__(self, function, types, arguments=(), named=None):
        runtime, named = self.runtime, dict(named or {})
        attribute = getattr(function, "__self__", None)
        if attribute is Tensor.device and place_of(arguments[0]) is not None:
            return torch.device("cuda", place_of(arguments[0]))
        if attribute is Tensor.is_cuda or attribute is Tensor.is_cpu:
            return (place_of(arguments[0]) is None) == (attribute is Tensor.is_cpu)
        if function is torch._C._nn._parse_to or function is torch.device:
            return function(*arguments, **named)
        if function is Tensor.pin_memory:
            return arguments[0]
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._move(function, *arguments, **named)
        places = map(place_of, _tensors(arguments))
        place = next((known for known in places if known is not None), None)
        if place is not None and function in (Tensor.numpy, Tensor.__array__, Tensor.tolist):
            if runtime.capturing or not (function is Tensor.tolist or named.get("force")):
                runtime.fail(f"{function.__name__} cannot read this tensor on the GPU")
            place = None
        if is_asked := named.get("device") is not None:
            place = self._place(named["device"])
            named["device"] = named["device"] if place is None else _CPU
        if (
            function in (torch.tensor, Tensor.new_tensor)
            and place is not None
            and runtime.capturing
        ):
            runtime.fail("a copy from the host during a capture")
        before, runtime.creating_on = runtime.creating_on, place
        try:
            result = function(*arguments, **named)
        finally:
            runtime.creating_on = before
        if function is torch.as_tensor and is_asked and isinstance(arguments[0], Tensor):
            return self._move(Tensor.to, result, _CPU if place is None else "cuda")
        if (is_asked or function in (Tensor.__deepcopy__, Tensor.new_tensor)) and isinstance(
            result, Tensor
        ):
            _put(result, place)
        return result

    def _place(self, device):
        """Each process sees one GPU, whichever index it gives it."""
        return self.runtime.device if torch.device(device).type == "cuda" else None

    def _move(self, function, tensor, *arguments, copy=False, **named):
        place, dtype, layout = place_of(tensor), None, named.get("memory_format")
        if function is not Tensor.to:
            wanted = self._place("cuda" if function is Tensor.cuda else "cpu")
        elif arguments and isinstance(arguments[0], Tensor):
            wanted, dtype = place_of(arguments[0]), arguments[0].dtype
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **named)
            if device is not None and device.type == "meta":
                return tensor.to(*arguments, **named)
            wanted = place if device is None else self._place(device)
        if wanted != place and self.runtime.capturing:
            self.runtime.fail("a copy between host and device during a capture")
        self.runtime.is_moving = wanted != place
        try:
            how = {
                "copy": copy or wanted != place,
                "memory_format": layout or torch.preserve_format,
            }
            moved = tensor.to(dtype or tensor.dtype, **how)
        finally:
            self.runtime.is_moving = False
        _put(moved, wanted)
        return moved
