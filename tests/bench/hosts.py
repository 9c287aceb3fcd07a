"""The five collectives between simulated hosts whose links carry 1 Gbit/s each way.

Prints each time, the share of what the links allow, and the bytes that the hosts sent over the
fewest that they could have sent.
"""

import argparse
import json
import os
import statistics

from _contenders import output_of
from _stage import Stage

from harness import PREFIX
from harness.network import Network

BYTES = 56 << 20
WARMUPS, ITERATIONS = 1, 2
# A frame of 1514 bytes carries 1448.
BYTES_PER_SECOND = 1e9 / 8 * 1448 / 1514


def fewest_bytes(collective, counts):
    """In multiples of the buffer: what the busiest link must carry one way, and all hosts send."""
    ranks, hosts = sum(counts), len(counts)
    if collective == "all_reduce":
        return 2 * (hosts - 1) / hosts, 2 * (hosts - 1)
    if collective == "broadcast":
        return 1, hosts - 1
    each = [(ranks - own) / ranks * (own if collective == "all_to_all" else 1) for own in counts]
    return max(each), sum(each)


def measure(stage, hosts, counts, collective):
    """The slowest rank's seconds for one call, and the bytes that all hosts sent for one."""
    ranks = [host for host, count in zip(hosts, counts, strict=True) for _ in range(count)]
    command = [PREFIX / "bin/muster", "bench", collective, "--json", "-b", BYTES, "-e", BYTES]
    command += ["-n", ITERATIONS, "-w", WARMUPS, "-a", 3]
    env = {"MUSTER_ROOT": f"{hosts[0].ip}:29800", "MUSTER_WORLD_SIZE": len(ranks)}
    before = sum(host.bytes_sent() for host in hosts)
    output = output_of(
        [
            stage.spawn(command, env=env | {"MUSTER_RANK": rank}, host=host)
            for rank, host in enumerate(ranks)
        ]
    )
    calls = 2 * (WARMUPS + ITERATIONS + 1)  # In place and out of place, each with a check.
    sent = (sum(host.bytes_sent() for host in hosts) - before) / calls
    return json.loads(output)["results"][0]["out_of_place"]["time_us"] / 1e6, sent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ranks", type=int, nargs="+", default=[3, 2, 2], help="on each host")
    options = parser.parse_args()
    if os.geteuid() != 0:
        print("skipped: network namespaces need root")
        return
    with Stage() as stage:
        network = Network(stage.spawn, stage.folder)
        hosts = network.add_hosts(len(options.ranks))
        for number, host in enumerate(hosts, 1):
            host.throttle("1gbit")
            network.switch.throttle("1gbit", f"port{number}")
        for name in "all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all":
            runs = [measure(stage, hosts, options.ranks, name) for _ in range(options.runs)]
            seconds, sent = map(statistics.median, zip(*runs, strict=True))
            busiest, total = (BYTES * each for each in fewest_bytes(name, options.ranks))
            print(
                f"{name:15}{seconds * 1000:6.0f} ms, {busiest / BYTES_PER_SECOND / seconds:4.0%} "
                f"of the links' limit, {sent / total:.2f}x the fewest bytes",
                flush=True,
            )


if __name__ == "__main__":
    main()
