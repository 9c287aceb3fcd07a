"""The PyTorch backend against Gloo on 2 ranks, in alternating runs within the same processes."""

import argparse
import os
import shutil
from pathlib import Path

from _stage import Stage

from harness import PREFIX
from harness.network import Network
from harness.python import package_environment, torch_python

RANK = Path(__file__).with_name("_pytorch_rank.py")
CASES = ["shm", "tcp", "groups", "overlap"]
PATIENCE = 1200


def on_one_host(stage, python, env, case):
    env = env | {"MUSTER_TRANSPORT": "tcp" if case == "tcp" else "auto", "MUSTER_OBSERVE": 0}
    command = [python, RANK, "groups" if case == "groups" else "collectives"]
    return [stage.spawn([PREFIX / "bin/muster", "run", "-n", 2, "--", *command], env=env)]


def on_a_slow_link(stage, python, env):
    hosts = Network(stage.spawn, stage.folder).add_hosts(2)
    for host in hosts:
        host.throttle("1gbit")
    env = env | {"MASTER_ADDR": hosts[0].ip, "MASTER_PORT": 29500, "WORLD_SIZE": 2}
    env |= {"GLOO_SOCKET_IFNAME": "eth0"}
    return [
        stage.spawn([python, RANK, "overlap"], env=env | {"RANK": rank}, host=host)
        for rank, host in enumerate(hosts)
    ]


def measure(python, case):
    if case == "overlap" and (os.geteuid() != 0 or not shutil.which("tc")):
        return "skipped: network namespaces need root\n"
    with Stage() as stage:
        env = package_environment(stage.folder)
        if case == "overlap":
            processes = on_a_slow_link(stage, python, env)
        else:
            processes = on_one_host(stage, python, env, case)
        for process in processes:
            assert process.wait(PATIENCE) == 0, process.stderr
        return processes[0].stdout.replace("[0] ", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--torch", choices=["torch", "torch_newest"], help="default: both")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {' '.join(unknown)}")
    for name in [options.torch] if options.torch else ["torch", "torch_newest"]:
        python = torch_python(name)
        for case in options.cases or CASES:
            result = measure(python, case) if python else "skipped: it is not installed\n"
            print(f"{name}, {case}:\n{result}", flush=True)


if __name__ == "__main__":
    main()
