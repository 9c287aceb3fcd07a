"""Seeded faults in jobs of real processes, and the judgement of what the ranks then say.

A trial forms a job, brings it to one phase, and strikes at a random moment of that phase. The seed
fixes the plan, but not how the processes interleave.
"""

import contextlib
import random
import signal
import socket
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.job import Job, Status
from harness.process import PREFIX, Process, wait_until
from harness.reports import expand
from harness.running import TRANSPORTS, tell

PHASES = ["init", "call", "split", "second init", "shrink", "destroy"]
# The job must survive all but the first two. A freeze is a stop that does not end.
FAULTS = ["kill", "freeze", "stop", "suspension", "daemon kill", "daemon stop"]

# A freeze ends only at a timeout, and a suspension must outlast one. Other faults get the long
# timeout, which no rank may reach.
SHORT_TIMEOUT = 4
LONG_TIMEOUT = 30
PATIENCE = 90

MARK = "touch file=/dev/null"
JOINED = "joined the root"


@dataclass
class Plan:
    seed: int
    fault: str
    phase: str
    size: int
    victim: int
    excluded: int  # Is killed before a shrink.
    laggard: int | None  # Begins the phase late, so that the others wait in it.
    hosted: bool
    relayed: bool
    transport: str
    delay: float  # From the start of the phase to the fault.
    duration: float  # Of a stop, or until a daemon is started again.
    daemon_too: bool  # In a suspension.

    @classmethod
    def draw(cls, seed, fault=None, phase=None):
        dice = random.Random(seed)
        fault = fault or dice.choices(FAULTS, weights=[10, 1, 2, 2, 3, 2])[0]
        size = dice.randint(3, 5)
        victim, excluded, laggard = dice.sample(range(size), 3)
        hosted, relayed = dice.random() < 0.3, dice.random() < 0.3
        lags = dice.random() < (0.8 if fault == "suspension" else 0.3)
        return cls(
            seed,
            fault,
            phase or dice.choice(PHASES),
            size,
            victim,
            excluded,
            dice.choice([victim, laggard]) if lags else None,
            hosted,
            relayed or (fault.startswith("daemon") and not hosted),
            dice.choice(["shm", "tcp"]),
            dice.uniform(0, 0.5 if lags else dice.choice([0.001, 0.004, 0.015])),
            dice.uniform(0, 2.5),
            dice.random() < 0.5,
        )

    @property
    def fatal(self):
        return self.fault in ("kill", "freeze")

    @property
    def timeout(self):
        return SHORT_TIMEOUT if self.fault in ("freeze", "suspension") else LONG_TIMEOUT

    def steps(self, rank):
        """What the rank does in the phase."""
        steps = {
            "init": ["init", "all_reduce"],
            "call": ["all_reduce repeat=20"],
            "split": [f"split color={rank % 2} as=half", "all_reduce comm=half", "barrier"],
            "second init": ["init as=second", "all_reduce comm=second"],
            "shrink": [f"shrink exclude={self.excluded} as=rest", "all_reduce comm=rest"],
            "destroy": ["destroy"],
        }[self.phase]
        # Several sleeps, since a suspension uses up the one that is under way.
        return ["sleep ms=200"] * (3 if rank == self.laggard else 0) + steps + [MARK]


class Trial(contextlib.ExitStack):
    """Runs one plan, and ends every process that it started."""

    def __init__(self, plan, free_port):
        super().__init__()
        self.plan = plan
        self.free_port = free_port
        self.processes = []
        self.daemon = None
        # Ranks that lost the root's process before they had ever reached it. Such a rank cannot
        # tell a dead root from one that has yet to start, and so rightly waits.
        self.strangers = 0

    def run(self):
        """Raises AssertionError, with the processes' output, if the outcome is wrong."""
        with self:
            self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="chaos")))
            try:
                self.prepare()
                self.strike()
                self.judge()
            except AssertionError as error:
                logs = [f"--- {each.pid}\n{each.stderr[-2500:]}" for each in self.processes]
                raise AssertionError("\n".join([str(self.plan), str(error), *logs])) from None

    def spawn(self, command, kind=Process, **options):
        process = kind(command, self.folder / f"process{len(self.processes)}", **options)
        self.processes.append(process)
        self.callback(process.close)
        return process

    def start_daemon(self):
        path = self.folder / "socket"
        flags = ["--listen", self.address, "--socket", path, "--state-dir", self.folder / "state"]
        self.daemon = self.spawn([PREFIX / "bin/musterd", *flags])

        def answers():
            assert self.daemon.returncode is None, "musterd has ended"
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(path)) == 0

        wait_until(answers, "musterd", PATIENCE)

    def prepare(self):
        plan = self.plan
        self.address = f"127.0.0.1:{self.free_port()}"
        if plan.hosted or plan.relayed:
            self.start_daemon()
        root = f"musterd://{self.address}" if plan.hosted else f"127.0.0.1:{self.free_port()}"
        env = TRANSPORTS[plan.transport] | {
            "MUSTER_JOB": "chaos",
            "MUSTER_TOKEN": "chaos",
            "MUSTER_DEBUG": "info",
            "MUSTER_DAEMON": self.folder / "socket" if plan.relayed else "none",
            "MUSTER_CONNECT_TIMEOUT": plan.timeout,
            "MUSTER_EXEC_TIMEOUT": plan.timeout,
        }
        job = Job(self.spawn, PREFIX / "libexec/rank", plan.size, root, env)
        job.start_all(MARK, "stdin")
        self.ranks = dict(job.ranks)
        for rank in self.ranks.values():
            rank.result("touch", timeout=PATIENCE)
        if plan.phase != "init":
            tell(self.ranks.values(), "init", "barrier")
            for rank in self.ranks.values():
                assert rank.result("barrier", timeout=PATIENCE).ok, rank.results
        if plan.phase == "shrink":
            self.ranks.pop(plan.excluded).kill()
        self.earlier = {number: len(rank.results) for number, rank in self.ranks.items()}

    def strike(self):
        plan = self.plan
        pending = dict(self.ranks)
        if plan.phase == "init" and plan.fatal:
            # No root can know of a rank that dies before its hello, so the victim joins first.
            for number in {0, plan.victim}:
                pending.pop(number).do(*plan.steps(number))
            self.ranks[plan.victim].wait_for_log(JOINED, PATIENCE)
        for number, rank in pending.items():
            rank.do(*plan.steps(number))
        time.sleep(plan.delay)
        victim = self.ranks[plan.victim]
        if plan.fatal:
            self.ranks.pop(plan.victim)
            victim.signal(signal.SIGKILL if plan.fault == "kill" else signal.SIGSTOP)
        elif plan.fault == "stop":
            stop([victim], plan.duration)
        elif plan.fault == "suspension":
            daemons = [self.daemon] if self.daemon and plan.daemon_too else []
            stop([*self.ranks.values(), *daemons], plan.timeout + 1 + 2 * plan.duration)
        elif plan.fault == "daemon stop":
            stop([self.daemon], 2 * plan.duration)
        else:
            self.daemon.kill()
            time.sleep(plan.duration / 2)
            self.start_daemon()

    def judge(self):
        plan = self.plan
        may_lose_root = plan.phase == "init" and plan.fatal and not plan.hosted and plan.victim == 0
        for number, rank in self.ranks.items():
            if may_lose_root and self.missed_root(rank):
                self.strangers += 1
                continue
            failures = [result for result in self.await_results(number) if not result.ok]
            assert plan.fatal or not failures, f"rank {number} is harmed: {failures[0]}"
            for failure in failures:
                self.judge_failure(number, failure)

    def missed_root(self, rank):
        def dialed():
            return "waiting for" in rank.stderr or rank.returncode is not None

        wait_until(dialed, "a first dial", PATIENCE)
        log = rank.stderr
        return JOINED not in log and ("waiting for connect" in log or "root_unreachable" in log)

    def await_results(self, number):
        rank = self.ranks[number]

        def results():
            ended = rank.returncode is not None
            found = rank.results[self.earlier[number] :]
            return (ended or (found and found[-1].step == "touch")) and found

        found = wait_until(results, f"rank {number} to finish", PATIENCE)
        assert (rank.returncode or 0) >= 0, f"rank {number} has crashed"
        return found

    def judge_failure(self, number, failure):
        plan = self.plan
        said = f"rank {number}, in {failure.step}: {failure.error}"
        assert failure.report and not failure.wrong, f"no report from {said}"
        if plan.fault == "kill":
            in_time = failure.status != Status.TIMEOUT and failure.seconds < plan.timeout
            assert in_time, f"a wait to the deadline by {said}"
        # A shrink's report counts the survivors from 0.
        names = list(range(plan.size))
        culprits = {plan.victim}
        if failure.report["init"].startswith("shrink"):
            names.remove(plan.excluded)
        elif plan.phase == "shrink":
            culprits.add(plan.excluded)
        for finding in failure.report["findings"]:
            # Without an answer from the root, a rank may not know who is frozen, and says so.
            if plan.fault == "freeze" and finding["confidence"] == "unknown":
                continue
            suspects = {names[suspect] for suspect in expand(finding["ranks"])}
            assert suspects and suspects <= culprits, f"a wrong name from {said}"


def stop(processes, seconds):
    for process in processes:
        process.signal(signal.SIGSTOP)
    time.sleep(seconds)
    for process in processes:
        process.signal(signal.SIGCONT)
