"""Runs PyTorch's shipped distributed_test on the backend, and prints each outcome as JSON.

PyTorch's own driver starts fresh interpreters for every test. This one imports once and forks.
It also runs the CPU tests that PyTorch keeps for Gloo or MPI. It skips those that need a GPU,
torchvision or four ranks, and those that PyTorch has disabled.
"""

import inspect
import json
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

SIZE = 3
SIZE_FOR_SUBGROUPS = 8
os.environ.update(BACKEND="muster", WORLD_SIZE=str(SIZE))

from torch.testing._internal.common_distributed import TEST_SKIPS, DistTestCases  # noqa: E402

for feature in ("ddp", "subgroup"):
    DistTestCases.backend_feature[feature].add("muster")

import torch._dynamo  # noqa: E402, F401  (DDP would import it in every rank.)
from torch.testing._internal.distributed import distributed_test  # noqa: E402

NEED_A_GPU = "cuda|nccl|irecv_(mixed_backend|op)_err"
# These build their model only for backends that they know by name, or expect Gloo's words.
NOT_PORTABLE = "accumulate_gradients_no_sync|barrier_timeout"
# As listed in docs/pytorch.md.
UNSUPPORTED = "any_source|monitored_barrier|sparse_all_reduce"
FORK = multiprocessing.get_context("fork")


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def run_test(self, name, pipe):
        getattr(self, name)()


def run_rank(rank, size, name, folder):
    os.environ.update(TEMP_DIR=str(folder), WORLD_SIZE=str(size))
    with (folder / f"log{rank}").open("w") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    Suite._run(rank, name, str(folder / "store"), None)


def why_not_run(name):
    test = getattr(Suite, name)
    reason = getattr(test, "__unittest_skip_why__", "")
    innermost = inspect.unwrap(test, stop=lambda layer: "gpu" in layer.__code__.co_qualname)
    if "gpu" in innermost.__code__.co_qualname or re.search(NEED_A_GPU, name):
        return "needs a GPU"
    if re.search("https:|world size|torchvision", reason) or re.search(NOT_PORTABLE, name):
        return "cannot run here"
    return "unsupported" if re.search(UNSUPPORTED, name) else None


def run(name, size=SIZE):
    if reason := why_not_run(name):
        return reason, ""
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        for part in ("barrier", "test_dir"):
            (folder / part).mkdir()
        ranks = [
            FORK.Process(target=run_rank, args=(rank, size, name, folder)) for rank in range(size)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(30)
            rank.kill()
            rank.join()
        codes = {rank.exitcode for rank in ranks}
        if size == SIZE and codes == {TEST_SKIPS["small_worldsize"].exit_code}:
            return run(name, SIZE_FOR_SUBGROUPS)
        logs = "".join(log.read_text()[-1500:] for log in sorted(folder.glob("log?")))
        return ("passed", "") if codes == {0} else ("failed", logs)


for test in sys.argv[1:] or [name for name in dir(Suite) if name.startswith("test_")]:
    outcome, log = run(test)
    print(json.dumps({"test": test, "outcome": outcome, "log": log}), flush=True)
