"""Jobs made of the scriptable rank program, whose steps are listed in rank.cc."""

import enum
import json
from types import SimpleNamespace

from harness.process import PATIENCE, PREFIX, Process, wait_until


class Status(enum.IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    INVALID_USAGE = 2
    SYSTEM_ERROR = 3
    TIMEOUT = 4
    PEER_FAILED = 5
    MISMATCH = 6
    ABORTED = 7


class Result(SimpleNamespace):
    """Of one step: step, status, error, report, wrong (elements), seconds, time (monotonic)."""

    @property
    def ok(self):
        return self.status == Status.OK and self.wrong == 0


def parse_results(text):
    lines = text.split("\n")[:-1]
    return [Result(**(f | {"status": Status(f["status"])})) for f in map(json.loads, lines)]


class Rank(Process):
    @property
    def results(self):
        return parse_results(self.stdout)

    def result(self, step, index=0, timeout=PATIENCE):
        """Waits for the result of a step, named by its first word; `index` counts repeats."""

        def find():
            ended = self.returncode is not None
            found = [result for result in self.results if result.step == step][index:]
            assert found or not ended, f"no {step}, but exit {self.returncode}: {self.results}"
            return found

        return wait_until(find, f"{step} in {self.command}", timeout)[0]

    def do(self, *steps):
        """Gives more steps to a rank whose script has come to `stdin`."""
        self.stdin.write("".join(f"{step}\n" for step in steps).encode())

    def assert_succeeds(self, timeout=PATIENCE):
        """Waits for the end of the script, every step of which must have gone well."""
        self.stdin.close()
        status = self.wait(timeout)
        assert [result for result in self.results if not result.ok] == []
        assert status == 0, self.stderr
        assert self.results


class Job:
    """The settings that the ranks of one job share."""

    def __init__(self, spawn, program, size, root, env):
        self._spawn = spawn
        self.program = program
        self.size = size
        self.root = root
        self.env = {"MUSTER_WORLD_SIZE": size, "MUSTER_ROOT": root} | env
        self.ranks = {}

    def start(self, rank, *steps, env=None, host=None, under=()):
        """Starts one rank. `under` is a command that runs it, such as a wrapper."""
        self.ranks[rank] = self._spawn(
            [*under, self.program, *steps],
            env=self.env | {"MUSTER_RANK": rank} | (env or {}),
            host=host,
            kind=Rank,
        )
        return self.ranks[rank]

    def start_all(self, *steps, ranks=None, hosts=None, **options):
        """Starts all ranks, or `ranks`. `hosts` has one entry for each rank of the job."""
        return [
            self.start(rank, *steps, host=hosts[rank] if hosts else None, **options)
            for rank in (range(self.size) if ranks is None else ranks)
        ]

    def await_joined(self, count, host=None):
        """Waits until the root, as `muster why` shows it, has that many ranks."""

        def joined():
            why = self._spawn([PREFIX / "bin/muster", "why", "--json"], env=self.env, host=host)
            return why.wait() in (0, 1) and why.json["joined"] == count

        wait_until(joined, f"{count} ranks to join")

    def assert_succeeds(self, timeout=PATIENCE):
        for rank in self.ranks.values():
            rank.stdin.close()
        for rank in self.ranks.values():
            rank.assert_succeeds(timeout)
