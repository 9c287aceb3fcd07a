"""The time of a DistributedDataParallel step on 2 ranks, beside Gloo's."""

from pathlib import Path

from _stage import Stage

from harness import PREFIX
from harness.python import package_environment, torch_python


def main():
    python = torch_python()
    if python is None:
        print("skipped: no PyTorch; with micromamba present, ./dev test installs it")
        return
    with Stage() as stage:
        command = [python, Path(__file__).with_name("_ddp_rank.py")]
        job = stage.spawn(
            [PREFIX / "bin/muster", "run", "-n", 2, "--", *command],
            env=package_environment(stage.folder),
        )
        assert job.wait(600) == 0, job.stderr
        print(job.stdout, end="")


if __name__ == "__main__":
    main()
