"""Send and receive over libfabric: beside fi_pingpong, and over one and two rate-limited rails.

Usage: fabric.py [pingpong | rails]. The rails are between simulated hosts, and need root.
"""

import os
import statistics
import sys
from pathlib import Path

from _stage import Stage, unused_address

from harness import REPOSITORY, wait_until
from harness.network import Network

RUNS = 5
RATE = "500mbit"


def time_muster(stage, size, rounds, env, hosts=(None, None)):
    root = f"{hosts[0].ip}:29600" if hosts[0] else unused_address()
    env = env | {"MUSTER_TRANSPORT": "ofi", "MUSTER_WORLD_SIZE": 2, "MUSTER_ROOT": root}
    command = [REPOSITORY / "bazel-bin/tests/bench/pingpong", size, rounds]
    ranks = [stage.spawn(command, env=env | {"MUSTER_RANK": r}, host=hosts[r]) for r in (0, 1)]
    assert [rank.wait() for rank in ranks] == [0, 0], ranks[0].stderr + ranks[1].stderr
    return float(ranks[0].stdout)


def time_pingpong(stage, size, rounds, provider):
    port = int(unused_address().split(":")[1])
    command = ["fi_pingpong", "-p", provider, "-e", "rdm", "-d", "lo", "-S", size, "-I", rounds]
    server = stage.spawn([*command, "-B", port])
    listening = f":{port:04X} 00000000:0000 0A"
    wait_until(lambda: listening in Path("/proc/net/tcp").read_text(), "fi_pingpong")
    client = stage.spawn([*command, "-P", port, "127.0.0.1"])
    assert (client.wait(), server.wait()) == (0, 0), client.stderr + server.stderr
    return float(client.stdout.split()[-2]) * 1e-6


def medians(*measures):
    runs = [[measure() for measure in measures] for _ in range(RUNS)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def compare(stage, provider, size, rounds):
    theirs, ours = medians(
        lambda: time_pingpong(stage, size, rounds, provider),
        lambda: time_muster(stage, size, rounds, {"MUSTER_PROVIDER": provider}),
    )
    print(f"{provider:12} {size:8} {theirs * 1e6:12.1f} {ours * 1e6:8.1f} {ours / theirs:6.2f}")


def pingpong(stage):
    print("provider        bytes  fi_pingpong   muster  ratio  (microseconds, one way)")
    compare(stage, "tcp;ofi_rxm", 8, 20000)
    compare(stage, "tcp;ofi_rxm", 1 << 20, 300)
    compare(stage, "udp;ofi_rxd", 8, 5000)
    compare(stage, "udp;ofi_rxd", 1 << 20, 30)


def rails(stage):
    if os.geteuid() != 0:
        print("rails: skipped, since simulated hosts need root")
        return
    hosts = Network(stage.spawn, stage.folder).add_hosts(2)
    hosts[0].sh(f"ip link add eth1 type veth peer eth1 netns {hosts[1].pid}")
    for n, host in enumerate(hosts, 1):
        host.sh(f"ip address add 10.78.0.{n}/24 dev eth1; ip link set eth1 up")
        for device in ("eth0", "eth1"):
            host.throttle(RATE, device)
    size = 16 << 20

    def over(names):
        env = {"MUSTER_PROVIDER": "tcp;ofi_rxm", "MUSTER_RAILS": names}
        return lambda: size * 8e-6 / time_muster(stage, size, 1, env, hosts)

    one, two = medians(over("eth0"), over("eth0,eth1"))
    print(f"16 MiB over rails of {RATE}: one {one:.0f} Mbit/s, two {two:.0f}: {two / one:.2f}x")


if __name__ == "__main__":
    with Stage() as main_stage:
        for part in sys.argv[1:] or ["pingpong", "rails"]:
            {"pingpong": pingpong, "rails": rails}[part](main_stage)
