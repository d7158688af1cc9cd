"""A stand-in for a GPU, which shows where code would mix devices or wait within a CUDA graph.

Tensors that are sent to it stay in the CPU's memory, but say that they are on `cuda:0` and are
refused wherever CUDA's would be. It knows nothing of streams, rounding, autograd or Lightning.
"""

import weakref
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_PROPERTIES = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
}
_UNCHANGED = {torch.device, torch._has_compatible_shallow_copy_type}
_INDEXING = {"__getitem__", "__setitem__"}
_WAITING = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}


class FakeGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._storages = weakref.WeakValueDictionary()
        self._capturing = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if function in _PROPERTIES and self._holds(args[0]):
            return _PROPERTIES[function]
        if function is torch._C._nn._parse_to:  # as a module's `to` calls it
            return self._destination(*args, **kwargs)
        if function in _UNCHANGED or name in ("__set__", "untyped_storage"):
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._move(*args, **({"device": "cpu"} if name == "cpu" else kwargs))
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        there = any(map(self._holds, tensors))
        if there and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if there and any(t.dim() and not self._holds(t) for t in tensors):
            self._refuse_in_a_graph(name)
            if name != "copy_" and not (name in _INDEXING and self._holds(args[0])):
                raise RuntimeError(f"{name} found two devices, cuda:0 and cpu")
            there = self._holds(args[0])
        masked = name in _INDEXING and any(t.dtype == torch.bool for t in tensors[1:])
        if masked or name in _WAITING or name in ("tensor", "as_tensor", "new_tensor"):
            self._refuse_in_a_graph(name)
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if there else kwargs["device"]
        result = function(*args, **kwargs)
        for tensor in tree_leaves(result) if there else ():
            if isinstance(tensor, Tensor):
                self._take(tensor)
        return result

    def graph_of(self, step):
        """A graph that launches `step` at every replay, under the rules of a capture."""

        def replay():
            self._capturing = True
            try:
                step()
            finally:
                self._capturing = False

        return SimpleNamespace(replay=replay)

    def launching(self, launch):
        """Wraps the launch of a kernel, whose tensors must all be on the GPU."""

        def checked(*args, **kwargs):
            tensors = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
            assert all(map(self._holds, tensors)), "a kernel was given a tensor on the CPU"
            with torch._C.DisableTorchFunction():
                return launch(*args, **kwargs)

        return checked

    def _destination(self, *args, **kwargs):
        device, *rest = torch._C._nn._parse_to(*args, **kwargs)
        like_one_there = args and isinstance(args[0], Tensor) and self._holds(args[0])
        return CUDA if like_one_there else device, *rest

    def _move(self, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = self._destination(*args, **kwargs)
        there = self._holds(tensor) if device is None else device.type == "cuda"
        if crosses := there != self._holds(tensor):
            self._refuse_in_a_graph("a copy between devices")
        moved = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return self._take(moved) if there else moved

    def _holds(self, tensor):
        return id(tensor.untyped_storage()) in self._storages

    def _take(self, tensor):
        storage = tensor.untyped_storage()
        self._storages[id(storage)] = storage
        return tensor

    def _refuse_in_a_graph(self, what):
        if self._capturing:
            raise RuntimeError(f"a CUDA graph cannot hold {what}")
