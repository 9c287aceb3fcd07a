"""Runs a script of this folder on a simulated NCCL: `simulated_nccl.py SCRIPT [ARG...]`.

The backend is Gloo under NCCL's name, and Gloo's Flight Recorder stands in for NCCL's. So the
counters are real, but there is no GPU, and the host does not run ahead of its calls.
"""

import runpy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

backends = []


class Nccl(dist.ProcessGroupGloo):
    class Options:
        pass

    def __init__(self, store, rank, size, _options):
        # NCCL's watchdog counts completions in order, which Gloo's usual two threads may not.
        options = dist.ProcessGroupGloo._Options()
        options._threads = 1
        options._devices = [dist.ProcessGroupGloo.create_device(interface="lo")]
        super().__init__(store, rank, size, options)
        self.uid = len(backends)
        backends.append(self)


def init_process_group(_backend, init=dist.init_process_group, **options):
    init("nccl", **options)


def all_reduce(tensors, group, op, _sparse_indices, async_op=True, _timeout=-1):
    """As on NCCL, a synchronous call has no Work."""
    options = dist.AllreduceOptions()
    options.reduceOp = dist.ReduceOp.RedOpType(op.op())
    backend = dist.ProcessGroup.unbox(group)._get_backend(tensors[0].device)
    work = backend.allreduce(tensors, options)
    if not async_op:
        work.wait()
    return tensors, dist.Work.boxed(work if async_op else None)


kernels = torch.library.Library("c10d", "IMPL")
kernels.impl("allreduce_", all_reduce, "CPU")
c10d.ProcessGroupNCCL, c10d._NCCL_AVAILABLE = Nccl, True
dist.Backend.backend_capability["nccl"] = ["cpu"]
dist.init_process_group = init_process_group
torch._C._distributed_c10d._dump_nccl_trace_json = torch._C._distributed_c10d._dump_fr_trace_json

del sys.argv[0]
runpy.run_path(str(Path(__file__).with_name(sys.argv[0])), run_name="__main__")
