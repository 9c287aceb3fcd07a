"""Turns tensors and PyTorch's operators into the calls of one request."""

import array
import bisect
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from muster import _cuda
from muster._engine import DTYPES, OPS
from muster._errors import ArgumentError
from muster._requests import Counts, on_stream

# PyTorch's tags have 32 bits, so a program's own transfers never match those from here on.
OWN_TAGS = 1 << 32

# A muster_dtype, how many of those make one element, a muster_op, and its factor.
Form = tuple[int, int, int, float]

_OP_NAMES = {name.upper(): name for name in OPS} | {"PRODUCT": "prod"}
_OPS = {int(op): _OP_NAMES.get(name) for name, op in dist.ReduceOp.RedOpType.__members__.items()}
_PREMUL_SUM = OPS["premul_sum"]
_COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_LOGICAL_OPS = {"sum": "max", "prod": "min"}


@functools.cache
def moved(dtype: torch.dtype) -> tuple[int, int]:
    """The muster_dtype in which elements travel unchanged, and how many of those make one."""
    name = str(dtype).removeprefix("torch.")
    if name in _COMPLEX_PARTS:
        return DTYPES[_COMPLEX_PARTS[name]], 2
    return (DTYPES[name], 1) if name in DTYPES else (DTYPES["uint8"], dtype.itemsize)


def reduced(dtype: torch.dtype, op: Any) -> Form:
    """`op` is a ReduceOp."""
    form = _reduced(dtype, int(op.op))
    if form[2] == _PREMUL_SUM:
        return (*form[:3], float(op.__getstate__()[1]))
    return form


@functools.cache
def _reduced(dtype: torch.dtype, number: int) -> Form:
    name, op = str(dtype).removeprefix("torch."), _OPS[number]
    if name == "bool" and op not in (None, "avg", "premul_sum"):
        op = _LOGICAL_OPS.get(op or "", op)
    elif name not in DTYPES and not (dtype.is_complex and op in ("sum", "avg", "premul_sum")):
        op = None
    if op is None:
        raise ArgumentError(f"there is no {dist.ReduceOp.RedOpType(number).name} of {dtype}")
    return (*moved(dtype), OPS[op], 0.0)


def _lies_in_order(tensor: Tensor) -> bool:
    """Whether the tensor's memory holds its elements in row-major order."""
    return bool(
        tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg() or tensor.is_quantized)
    )


class Calls:
    """The calls of one request. This owns the memory that they use."""

    __slots__ = ("_keep", "_written", "afterwards", "gpu", "inputs", "packed", "results", "title")

    def __init__(self, title: str, inputs: Sequence[Tensor], results: list[Tensor]) -> None:
        """The profiler shows `title` and the shapes of `inputs`. A Work gives `results`."""
        self.title = title
        self.inputs = inputs
        self.results = results
        self.packed: list[bytes] = []
        self.afterwards: list[Callable[[], object]] = []  # To do once the request has succeeded.
        self.gpu: torch.device | None = None  # That of the tensors, if they are on one.
        self._keep: list[object] = []
        self._written: list[tuple[int, int]] = []  # Ranges of addresses, in order and apart.

    def joined(self) -> bytes:
        """The calls for the request. On a GPU, they follow what the current stream has now."""
        if self.gpu is None:
            return b"".join(self.packed)
        for kept in self._keep:
            if isinstance(kept, Tensor) and kept.device != self.gpu:
                raise ArgumentError(f"the call has tensors on both {self.gpu} and {kept.device}")
        stream = _cuda.stream_for(self.gpu)
        return b"".join(on_stream(call, stream) for call in self.packed)

    def read(self, tensor: Tensor) -> int:
        """The address of the tensor's elements, or of a copy if they do not lie in order."""
        if not tensor.is_cpu:
            self._note_device(tensor)
        if not _lies_in_order(tensor):
            tensor = _plain_copy(tensor)
        self._keep.append(tensor)
        return int(tensor.data_ptr())

    def write(self, tensor: Tensor) -> int:
        """As `read`, with a copy also if an earlier output overlaps. A copy is written back."""
        if not tensor.is_cpu:
            self._note_device(tensor)
        if not _lies_in_order(tensor) or (self._written and self._is_written(tensor)):
            target, tensor = tensor, _plain_copy(tensor)
            if any(
                n > 1 and step == 0 for n, step in zip(target.shape, target.stride(), strict=True)
            ):
                raise ArgumentError("an output is expanded, so its elements share memory")
            self.afterwards.append(lambda: copy_into(target, tensor))
        self._keep.append(tensor)
        start: int = tensor.data_ptr()
        if size := tensor.nbytes:
            bisect.insort(self._written, (start, start + size))
        return start

    def read_apart(self, tensor: Tensor, in_place: int | None = None) -> int:
        """As `read`, with a copy if the tensor overlaps an output. Note all outputs first.

        `in_place` is the one address at which the call allows that overlap.
        """
        send = self.read(tensor)
        if send != in_place and self._is_written(self._keep[-1]):
            return self.read(_plain_copy(tensor))
        return send

    def read_joined(self, parts: Sequence[Tensor]) -> int:
        """The address of a copy of the parts, one after another."""
        if all(map(_is_plain_memory, parts)):
            joined = b"".join([ctypes.string_at(part.data_ptr(), part.nbytes) for part in parts])
            return self._room(len(joined), joined)
        for part in parts:
            _check_dense(part)
        return self.read(torch.cat([part.detach().reshape(-1) for part in parts]))

    def write_joined(self, parts: Sequence[Tensor]) -> int:
        """The address of room for the parts, one after another, which is copied to them."""
        if all(map(_is_plain_memory, parts)):
            start = self._room(sum([part.nbytes for part in parts]))
            self.afterwards.append(functools.partial(_deal_out, start, parts))
            return start
        for part in parts:
            _check_dense(part)
        sizes = [part.numel() for part in parts]
        joined = parts[0].new_empty(sum(sizes))

        def copy_out() -> None:
            for part, piece in zip(parts, joined.split_with_sizes(sizes), strict=True):
                copy_into(part, piece.view_as(part))

        self.afterwards.append(copy_out)
        return self.read(joined)

    def counts(self, counts: Sequence[int], scale: int) -> int:
        """The address of a list of counts, each `scale` times as large."""
        scaled = Counts([count * scale for count in counts])
        self._keep.append(scaled)
        return scaled.address

    def finish(self) -> None:
        for step in self.afterwards:
            step()
        if self.gpu is not None:
            _cuda.finish_copies(self.gpu)

    def _is_written(self, tensor: Any) -> bool:
        start = tensor.data_ptr()
        before = bisect.bisect_left(self._written, (start + tensor.nbytes,))
        return before > 0 and self._written[before - 1][1] > start

    def _room(self, size: int, content: bytes = b"") -> int:
        room = array.array("B", content or bytes(size))
        self._keep.append(room)
        return room.buffer_info()[0]

    def _note_device(self, tensor: Tensor) -> None:
        if not tensor.is_cuda:
            raise ArgumentError(
                f"the muster backend takes CPU and CUDA tensors, and this one is on {tensor.device}"
            )
        self.gpu = tensor.device


def copy_into(target: Tensor, source: Tensor) -> None:
    # Unlike no_grad, this also admits outputs that were made for inference.
    with torch.inference_mode():
        target.copy_(source)


def _is_plain_memory(tensor: Tensor) -> bool:
    """Such a tensor is copied as bytes, since PyTorch's operators are slow to start."""
    return tensor.is_cpu and not tensor.is_nested and _lies_in_order(tensor)


def _deal_out(address: int, parts: Sequence[Tensor]) -> None:
    for part in parts:
        ctypes.memmove(part.data_ptr(), address, part.nbytes)
        address += part.nbytes


def _check_dense(tensor: Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise ArgumentError(
            "this call takes dense tensors, not sparse, nested or quantized ones; "
            "only all_reduce takes a sparse COO tensor"
        )


def _plain_copy(tensor: Tensor) -> Tensor:
    _check_dense(tensor)
    return tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
