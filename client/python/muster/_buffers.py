"""Finds the memory of NumPy arrays and PyTorch tensors, without importing either library."""

import functools
import sys
from typing import Any

from muster import _cuda
from muster._errors import ArgumentError


class Buffer:
    """An array's elements in row-major order: its own memory if it lies so, else a copy."""

    __slots__ = ("_dense", "_target", "address", "dtype", "elements", "gpu", "itemsize")

    def __init__(self, array: Any, name: str, *, written: bool) -> None:
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        self.gpu: Any = None  # The torch.device of a CUDA tensor.
        if numpy is not None and isinstance(array, numpy.ndarray):
            dense = _dense_array(array, name, written)
            self.address: int = dense.ctypes.data
            self.elements: int = dense.size
        elif torch is not None and isinstance(array, torch.Tensor):
            dense = _dense_tensor(array, name, written)
            self.address = dense.data_ptr()
            self.elements = dense.numel()
            if dense.is_cuda:
                self.gpu = dense.device
        else:
            kind = f"{type(array).__module__}.{type(array).__qualname__}"
            raise ArgumentError(f"{name} must be a NumPy array or a PyTorch tensor, not {kind}")
        self.dtype = _dtype_name(dense.dtype)
        self.itemsize: int = dense.itemsize
        self._dense = dense
        self._target = array if written and dense is not array else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._dense.shape)

    @property
    def is_copy(self) -> bool:
        """Whether an output needs `write_back`."""
        return self._target is not None

    @property
    def end(self) -> int:
        return self.address + self.elements * self.itemsize

    def overlaps(self, other: "Buffer") -> bool:
        return self.address < other.end and other.address < self.end

    def copy(self) -> "Buffer":
        dense = self._dense.clone() if _is_tensor(self._dense) else self._dense.copy()
        return Buffer(dense, "array", written=False)

    def empty(self, shape: tuple[int, ...]) -> Any:
        """A new array of the same library and type."""
        if _is_tensor(self._dense):
            return self._dense.new_empty(shape)
        return sys.modules["numpy"].empty(shape, self._dense.dtype)

    def write_back(self) -> None:
        if self._target is None:
            return
        if _is_tensor(self._target):
            # Unlike no_grad, this also admits tensors that were made for inference.
            with sys.modules["torch"].inference_mode():
                self._target.copy_(self._dense)
            if self.gpu is not None:
                _cuda.finish_copies(self.gpu)
        else:
            self._target[...] = self._dense


def _is_tensor(array: Any) -> bool:
    return hasattr(array, "data_ptr")


@functools.cache
def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _dense_array(array: Any, name: str, written: bool) -> Any:
    if array.dtype.hasobject:
        raise ArgumentError(f"{name} holds Python objects, which mean nothing to another rank")
    if not array.dtype.isnative:
        raise ArgumentError(f"{name} is not in this machine's byte order")
    if hasattr(array, "mask"):
        raise ArgumentError(f"{name} is a masked array; pass its filled() values")
    flags = array.flags
    if written and not flags.writeable:
        raise ArgumentError(f"{name} is read-only, and the call writes to it")
    if flags.c_contiguous and flags.aligned:
        return array
    if written:
        _refuse_repeats(array.shape, array.strides, name)
    return array.copy(order="C")


def _dense_tensor(tensor: Any, name: str, written: bool) -> Any:
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ArgumentError(f"{name} is on {tensor.device}; Muster takes CPU and CUDA tensors")
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested or tensor.is_quantized:
        raise ArgumentError(f"{name} is sparse, nested or quantized; pass a dense tensor")
    if tensor.numel() > 0 and tensor.data_ptr() == 0:
        raise ArgumentError(f"{name} is a {type(tensor).__name__} with no memory of its own")
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    if written:
        _refuse_repeats(tensor.shape, tensor.stride(), name)
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _refuse_repeats(shape: tuple[int, ...], strides: tuple[int, ...], name: str) -> None:
    if any(size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True)):
        raise ArgumentError(f"{name} is broadcast, so its elements cannot be written one by one")
