"""Arrays and tensors in the memory of muster_mem_alloc, which peers read where it lies."""

import ctypes
import math
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from muster import _arguments
from muster._errors import ArgumentError
from muster._library import check, library


def allocate(size: int) -> ctypes.Array[ctypes.c_char]:
    """Zeroed memory, which is freed with the last array that uses it."""
    address = ctypes.c_void_p()
    check(library().muster_mem_alloc(ctypes.byref(address), size))
    assert address.value is not None
    memory = (ctypes.c_char * size).from_address(address.value)
    # A later exit handler may still use the array.
    weakref.finalize(memory, library().muster_mem_free, address).atexit = False
    return memory


def zeros(shape: int | Iterable[int], dtype: Any, memory_of: Callable[[int], Any]) -> Any:
    """A tensor for a torch.dtype, and otherwise a NumPy array, in `memory_of(bytes)`."""
    given = shape if isinstance(shape, Iterable) else [shape]
    sizes = [_arguments.integer("each of shape", size, 0, sys.maxsize) for size in given]
    owner = sys.modules.get("torch")
    if owner is None or not isinstance(dtype, owner.dtype):
        owner, dtype = _as_numpy(dtype)
    size = _arguments.integer(
        "the size in bytes", math.prod(sizes) * dtype.itemsize, 0, sys.maxsize
    )
    if size == 0:
        return owner.zeros(sizes, dtype=dtype)
    return owner.frombuffer(memory_of(size), dtype=dtype).reshape(sizes)


def _as_numpy(dtype: Any) -> tuple[Any, Any]:
    try:
        import numpy  # noqa: PLC0415

        dtype = numpy.dtype(dtype)
    except (ImportError, TypeError, ValueError) as error:
        raise ArgumentError(f"dtype must be a type of NumPy or PyTorch: {error}") from None
    if dtype.hasobject:
        raise ArgumentError("dtype holds Python objects, which mean nothing to another rank")
    if dtype.shape:
        raise ArgumentError(f"dtype {dtype} has a shape of its own; make that part of shape")
    return numpy, dtype
