"""Runs PyTorch's shipped distributed_test for "gloo", and prints each outcome as JSON.

With MUSTER_REPLACE_GLOO=1 that tests Muster, on exactly the tests and checks that Gloo gets.
PyTorch's own driver starts fresh interpreters for every test. This one imports once and forks.
"""

import inspect
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

SIZE = 3
SIZE_FOR_SUBGROUPS = 8
os.environ.update(BACKEND="gloo", WORLD_SIZE=str(SIZE))

import torch._dynamo  # noqa: E402, F401  (DDP would import it in every rank.)
from torch.testing._internal.common_distributed import TEST_SKIPS  # noqa: E402
from torch.testing._internal.distributed import distributed_test  # noqa: E402

SKIPS = {skip.exit_code for skip in TEST_SKIPS.values()}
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


def is_skipped(name):
    """Whether PyTorch would skip it without a GPU, as far as that shows before a launch."""
    test = getattr(Suite, name)
    innermost = inspect.unwrap(test, stop=lambda layer: "gpu" in layer.__code__.co_qualname)
    return hasattr(test, "__unittest_skip__") or "gpu" in innermost.__code__.co_qualname


def run(name, size=SIZE):
    if is_skipped(name):
        return "skipped", ""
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
        if codes <= SKIPS:
            return "skipped", ""
        logs = "".join(log.read_text()[-1500:] for log in sorted(folder.glob("log?")))
        return ("passed", "") if codes == {0} else ("failed", logs)


for test in sys.argv[1:] or [name for name in dir(Suite) if name.startswith("test_")]:
    outcome, log = run(test)
    print(json.dumps({"test": test, "outcome": outcome, "log": log}), flush=True)
