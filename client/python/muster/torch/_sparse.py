"""The sum of sparse tensors: every rank gets all entries, and adds them in rank order."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from muster import _cuda
from muster._errors import ArgumentError, MismatchError
from muster.torch import _plans
from muster.torch._calls import OWN_TAGS, Calls
from muster.torch._runner import Runner


def all_reduce(runner: Runner, tensor: Tensor, op: Any, tag_offset: int) -> Calls:
    """Starts to send the entries, and returns the collective that tells how many to receive.

    A second collective could only start after the first, by when the caller may have started
    others. `tag_offset` is the same on all ranks, and different for each call.
    """
    if op.op != dist.ReduceOp.SUM:
        raise ArgumentError(f"there is no {op.op.name} of sparse tensors, only SUM")
    rank, size, tag = runner.communicator.rank, runner.communicator.size, OWN_TAGS + tag_offset
    own = tensor.detach().coalesce().cpu()
    entries = own.indices().clone(), own.values().clone()  # The sum overwrites the originals.
    sends = [(peer, part) for peer in range(size) if peer != rank for part in entries]
    if sends:
        runner.transfer(_plans.transfers("sparse_send", sends, [], tag), owed=True)
    header = torch.tensor([own._nnz(), own.sparse_dim(), *own.shape], device="cpu")
    headers = header.new_empty(size, len(header))
    calls = _plans.all_gather_single([headers], [header], rank, size)
    calls.title, calls.inputs, calls.results = "sparse_all_reduce", [], [tensor]

    def receive_and_add() -> None:
        everyone = [
            entries if peer == rank else _room_for(entries, own, peer, row)
            for peer, row in enumerate(headers.tolist())
        ]
        recvs = [(peer, part) for peer in range(size) if peer != rank for part in everyone[peer]]
        if recvs:
            runner.transfer(_plans.transfers("sparse_recv", [], recvs, tag), owed=False).wait()
        indices, values = zip(*everyone, strict=True)
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            total = torch.sparse_coo_tensor(
                torch.cat(indices, 1), torch.cat(values), own.shape, check_invariants=False
            )
            tensor.copy_(total.coalesce().to(tensor.device))
        if tensor.is_cuda:
            _cuda.finish_copies(tensor.device)

    calls.afterwards.append(receive_and_add)
    return calls


def _room_for(
    like: tuple[Tensor, Tensor], own: Tensor, peer: int, header: list[int]
) -> tuple[Tensor, Tensor]:
    count, sparse_dims, *shape = header
    if (sparse_dims, shape) != (own.sparse_dim(), list(own.shape)):
        raise MismatchError(
            f"the sparse tensor of the group's rank {peer} has shape {shape} with {sparse_dims} "
            f"sparse dimensions, and this rank's has {list(own.shape)} with {own.sparse_dim()}"
        )
    return like[0].new_empty(sparse_dims, count), like[1].new_empty(count, *shape[sparse_dims:])
