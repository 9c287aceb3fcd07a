"""For each of PyTorch's dense collectives, the calls that do it.

A list of tensors is copied to or from one buffer if its parts are small. Large parts move one by
one, in place. Every rank knows the sizes on which that choice depends, so all choose alike.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from muster._errors import ArgumentError
from muster._requests import KINDS, pack
from muster.torch._calls import OWN_TAGS, Calls, moved, reduced

_LARGE_PART_BYTES = 128 * 1024


def all_reduce(tensors: list[Tensor], op: Any) -> Calls:
    calls = Calls("all_reduce", tensors, tensors)
    for tensor in tensors:
        dtype, scale, code, factor = reduced(tensor.dtype, op)
        at, count = calls.write(tensor), tensor.numel() * scale
        calls.packed.append(pack(KINDS["all_reduce"], dtype, code, 0, at, at, count, 0, 0, factor))
    return calls


def reduce(tensor: Tensor, op: Any, root: int, rank: int) -> Calls:
    calls = Calls("reduce", [tensor], [tensor])
    at = calls.write(tensor) if rank == root else calls.read(tensor)
    _add_reduce(calls, tensor, op, root, at, at)
    return calls


def broadcast(tensor: Tensor, root: int, rank: int) -> Calls:
    calls = Calls("broadcast", [tensor], [tensor])
    at = calls.read(tensor) if rank == root else calls.write(tensor)
    _add(calls, "broadcast", tensor, at, at, root)
    return calls


def all_gather_single(outputs: list[Tensor], inputs: list[Tensor], rank: int, size: int) -> Calls:
    calls = Calls("all_gather", inputs, outputs)
    recvs = [calls.write(output) for output in outputs]
    for (output, tensor), recv in zip(_pairs(outputs, inputs), recvs, strict=True):
        _check_fit(output, tensor, size)
        send = calls.read_apart(tensor, recv + rank * tensor.nbytes)
        _add(calls, "all_gather", tensor, send, recv)
    return calls


def all_gather(
    lists: Sequence[Sequence[Tensor]], inputs: list[Tensor], rank: int, size: int
) -> Calls:
    """Gathers each input into its list, whose parts may differ in size."""
    calls = Calls("all_gather", inputs, [part for parts in lists for part in parts])
    for parts, tensor in _pairs(lists, inputs):
        counts = _counts(parts, tensor, rank, size)
        if _are_large(counts, tensor):
            recvs = [calls.write(part) for part in parts]
            for root, (part, recv) in enumerate(zip(parts, recvs, strict=True)):
                send = calls.read_apart(tensor, recv) if root == rank else recv
                _add(calls, "broadcast", part, send, recv, root)
        elif len(set(counts)) == 1:
            _add(calls, "all_gather", tensor, calls.read(tensor), calls.write_joined(parts))
        else:
            dtype, scale = moved(tensor.dtype)
            buffers = calls.read(tensor), calls.write_joined(parts)
            sizes = counts[rank] * scale, 0, calls.counts(counts, scale)
            calls.packed.append(pack(KINDS["all_gather_v"], dtype, 0, 0, *buffers, *sizes))
    return calls


def reduce_scatter_single(
    outputs: list[Tensor], inputs: list[Tensor], op: Any, rank: int, size: int
) -> Calls:
    calls = Calls("reduce_scatter", inputs, outputs)
    recvs = [calls.write(output) for output in outputs]
    for (output, tensor), recv in zip(_pairs(outputs, inputs), recvs, strict=True):
        _check_fit(tensor, output, size)
        dtype, scale, code, factor = reduced(tensor.dtype, op)
        send = calls.read_apart(tensor, recv - rank * output.nbytes)
        count = output.numel() * scale
        calls.packed.append(
            pack(KINDS["reduce_scatter"], dtype, code, 0, send, recv, count, 0, 0, factor)
        )
    return calls


def reduce_scatter(
    outputs: list[Tensor], lists: list[list[Tensor]], op: Any, rank: int, size: int
) -> Calls:
    """Reduces each list, whose parts may differ in size, and scatters it to its output."""
    calls = Calls("reduce_scatter", [part for parts in lists for part in parts], outputs)
    for output, parts in _pairs(outputs, lists):
        counts, recv = _counts(parts, output, rank, size), calls.write(output)
        if _are_large(counts, output):
            for root, part in enumerate(parts):
                send = calls.read_apart(part, recv if root == rank else None)
                _add_reduce(calls, part, op, root, send, recv if root == rank else 0)
            continue
        dtype, scale, code, factor = reduced(output.dtype, op)
        even = len(set(counts)) == 1
        kind = KINDS["reduce_scatter" if even else "reduce_scatter_v"]
        sizes = counts[rank] * scale, 0 if even else calls.counts(counts, scale), 0
        send = calls.read_joined(parts)
        calls.packed.append(pack(kind, dtype, code, 0, send, recv, *sizes, factor))
    return calls


def gather_single(output: Tensor, tensor: Tensor, root: int, rank: int, size: int) -> Calls:
    calls = Calls("gather", [tensor], [output])
    if rank == root:
        _check_fit(output, tensor, size)
        recv = calls.write(output)
        send = calls.read_apart(tensor, recv + rank * tensor.nbytes)
    else:
        send, recv = calls.read(tensor), 0
    _add(calls, "gather", tensor, send, recv, root)
    return calls


def gather(parts: list[Tensor], tensor: Tensor, root: int, rank: int, size: int) -> Calls:
    """Only the root has `parts`."""
    calls = Calls("gather", [tensor], parts)
    if rank == root:
        _check_even(parts, tensor, size)
    if tensor.nbytes < _LARGE_PART_BYTES:
        recv = calls.write_joined(parts) if rank == root else 0
        _add(calls, "gather", tensor, calls.read(tensor), recv, root)
    else:
        _add_exchange(calls, "gather", root, {root: tensor}, dict(enumerate(parts)))
    return calls


def scatter(output: Tensor, parts: list[Tensor], root: int, rank: int, size: int) -> Calls:
    """Only the root has `parts`."""
    calls = Calls("scatter", parts, [output])
    if rank == root:
        _check_even(parts, output, size)
    if output.nbytes < _LARGE_PART_BYTES:
        send = calls.read_joined(parts) if rank == root else 0
        _add(calls, "scatter", output, send, calls.write(output), root)
    else:
        _add_exchange(calls, "scatter", root, dict(enumerate(parts)), {root: output})
    return calls


def all_to_all(outputs: list[Tensor], inputs: list[Tensor], size: int) -> Calls:
    _check_one_each(outputs, size)
    _check_one_each(inputs, size)
    calls = Calls("all_to_all", inputs, outputs)
    _add_exchange(calls, "all_to_all", 0, dict(enumerate(inputs)), dict(enumerate(outputs)))
    return calls


def all_to_all_single(
    output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int], size: int
) -> Calls:
    """Always uneven, since a rank cannot tell from its own parts whether all ranks' are even."""
    _check_same_type(output, tensor)
    calls = Calls("all_to_all", [tensor], [output])
    dtype, scale = moved(tensor.dtype)
    recv = calls.write(output)
    send = calls.read_apart(tensor)
    send_counts = calls.counts(_cut(tensor, input_rows, size), scale)
    recv_counts = calls.counts(_cut(output, output_rows, size), scale)
    calls.packed.append(
        pack(KINDS["all_to_all_v"], dtype, 0, 0, send, recv, 0, send_counts, recv_counts)
    )
    return calls


def barrier() -> Calls:
    calls = Calls("barrier", [], [])
    calls.packed.append(pack(KINDS["barrier"]))
    return calls


def transfers(
    title: str, sends: Sequence[tuple[int, Tensor]], recvs: Sequence[tuple[int, Tensor]], tag: int
) -> Calls:
    """Each of `sends` and `recvs` is a peer and a tensor."""
    tensors = [tensor for _, tensor in (*sends, *recvs)]
    calls = Calls(title, tensors, tensors)
    for peer, tensor in sends:
        _add(calls, "send", tensor, calls.read(tensor), 0, peer, tag)
    for peer, tensor in recvs:
        _add(calls, "recv", tensor, 0, calls.write(tensor), peer, tag)
    return calls


def _add(
    calls: Calls, kind: str, block: Tensor, send: int, recv: int, root: int = 0, tag: int = 0
) -> None:
    """Adds a call that reduces nothing, with the count and type of `block`."""
    dtype, scale = moved(block.dtype)
    count = block.numel() * scale
    calls.packed.append(pack(KINDS[kind], dtype, 0, root, send, recv, count, 0, 0, 0.0, tag))


def _add_reduce(calls: Calls, block: Tensor, op: Any, root: int, send: int, recv: int) -> None:
    dtype, scale, code, factor = reduced(block.dtype, op)
    count = block.numel() * scale
    calls.packed.append(pack(KINDS["reduce"], dtype, code, root, send, recv, count, 0, 0, factor))


def _add_exchange(
    calls: Calls, kind: str, root: int, sends: dict[int, Tensor], recvs: dict[int, Tensor]
) -> None:
    """Transfers move the data. An empty collective lets the library compare the ranks' calls."""
    calls.packed.append(pack(KINDS[kind], root=root))
    for peer, tensor in recvs.items():
        _add(calls, "recv", tensor, 0, calls.write(tensor), peer, OWN_TAGS)
    for peer, tensor in sends.items():
        _add(calls, "send", tensor, calls.read_apart(tensor), 0, peer, OWN_TAGS)


def _pairs(outputs: Sequence[Any], inputs: Sequence[Any]) -> "zip[tuple[Any, Any]]":
    if len(outputs) != len(inputs):
        raise ArgumentError(f"{len(outputs)} outputs for {len(inputs)} inputs")
    return zip(outputs, inputs, strict=True)


def _are_large(counts: list[int], like: Tensor) -> bool:
    return bool(sum(counts) * like.itemsize >= len(counts) * _LARGE_PART_BYTES)


def _counts(parts: Sequence[Tensor], own: Tensor, rank: int, size: int) -> list[int]:
    """The parts' sizes, of which this rank's must be that of `own`."""
    _check_one_each(parts, size)
    for part in parts:
        _check_same_type(part, own)
    _check_fit(parts[rank], own, 1)
    return [part.numel() for part in parts]


def _cut(tensor: Tensor, rows: list[int], size: int) -> list[int]:
    """The elements in each rank's part, given its rows. With no rows, the parts are equal."""
    total = tensor.size(0) if tensor.dim() else 1
    rows = rows or [total // size] * size
    if len(rows) != size or sum(rows) != total or min(rows) < 0:
        raise ArgumentError(f"cannot cut {total} rows into parts of {rows} for {size} ranks")
    width = tensor.numel() // total if total else 0
    return [each * width for each in rows]


def _check_one_each(parts: Sequence[Tensor], size: int) -> None:
    if len(parts) != size:
        raise ArgumentError(f"{len(parts)} tensors for {size} ranks")


def _check_even(parts: list[Tensor], block: Tensor, size: int) -> None:
    _check_one_each(parts, size)
    for part in parts:
        _check_fit(part, block, 1)


def _check_fit(whole: Tensor, block: Tensor, blocks: int) -> None:
    _check_same_type(whole, block)
    if whole.numel() != blocks * block.numel():
        raise ArgumentError(
            f"a tensor has {whole.numel()} elements, and the call needs {blocks * block.numel()}"
        )


def _check_same_type(one: Tensor, other: Tensor) -> None:
    if one.dtype != other.dtype:
        raise ArgumentError(f"the call has tensors of both {one.dtype} and {other.dtype}")
