"""Seeded programs of requests, groups, tags and uneven collectives, checked against NumPy.

A program is a few phases. In a phase all ranks make the same collectives in the same batches, and
each end of each transfer lies in any batch. A rank waits for transfers only once it has made all
its calls of the phase, so no program can deadlock.
"""

import collections
import functools
import random
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import muster.testing

OPS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
TYPES = ["uint8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64"]
# Elements in a row. The widest cross the sizes at which transports and algorithms change.
WIDTHS = [0, 1, 1, 3, 3, 100, 100, 2_000, 40_000]
TAGS = [0, 0, 1, 2, 2**40]
BATCHES = 6


@dataclass
class Step:
    """`comm.<method>(array, **options)` on one rank. A receive finds its result in `sent`."""

    method: str
    array: np.ndarray | None = None
    expected: np.ndarray | None = None
    options: dict = field(default_factory=dict)
    sent: dict | None = None  # What each rank sends to this one with the tag, in order.


class Generator:
    def __init__(self, seed, size):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.size, self.ranks = size, range(size)

    def phase(self):
        """Each rank's batches of steps."""
        batches = [[[] for _ in range(BATCHES)] for _ in self.ranks]
        for _ in range(self.random.randrange(10)):
            batch = self.random.randrange(BATCHES)
            for rank, step in enumerate(self.collective()):
                batches[rank][batch].append(step)
        self.add_transfers(batches)
        return batches

    def array(self, rows, width, dtype):
        """Small whole numbers, so that every order of arithmetic is exact."""
        return self.numbers.integers(0, 4, (rows, width), "uint8").astype(dtype)

    def counts(self, uneven):
        if uneven:
            return [self.random.randrange(4) for _ in self.ranks]
        return [self.random.randrange(3)] * self.size

    def collective(self):
        kinds = [self.reduction] * 3 + [self.gather, self.scatter, self.all_to_all, self.rooted]
        width, dtype = self.random.choice(WIDTHS), self.random.choice(TYPES)
        make = functools.partial(self.array, width=width, dtype=dtype)
        return self.random.choice(kinds)(make, self.random.random() < 0.6)

    def reduction(self, make, uneven):
        method = self.random.choice(["all_reduce", "reduce", "reduce_scatter"])
        counts, root = self.counts(uneven), self.random.choice(self.ranks)
        arrays = [make(sum(counts)) for _ in self.ranks]
        floating = arrays[0].dtype.kind == "f"
        op, combine = self.random.choice(list((OPS if floating else OPS | BITWISE).items()))
        factors = [self.random.choice([0, 0.5, -1, 2]) for _ in self.ranks]
        steps = [Step(method, array, options={"op": op}) for array in arrays]
        if floating and self.random.random() < 0.4:
            combine = np.add
            arrays = [array * factor for array, factor in zip(arrays, factors, strict=True)]
            for step, factor in zip(steps, factors, strict=True):
                step.options = {"factor": factor}
        total = functools.reduce(combine, arrays)
        for rank, step in enumerate(steps):
            if method == "reduce_scatter":
                step.expected = cut(total, counts)[rank]
                step.options["counts"] = counts if uneven else None
            elif method == "reduce":
                step.expected = total if rank == root else None
                step.options["root"] = root
            else:
                step.expected = total
        return steps

    def gather(self, make, uneven):
        counts = self.counts(uneven)
        arrays, options = [make(rows) for rows in counts], {"counts": counts if uneven else None}
        whole = np.concatenate(arrays) if uneven else np.stack(arrays)
        if self.random.random() < 0.5:
            return [Step("all_gather", array, whole, options) for array in arrays]
        root = options["root"] = self.random.choice(self.ranks)
        return [
            Step("gather", arrays[r], whole if r == root else None, options) for r in self.ranks
        ]

    def scatter(self, make, uneven):
        counts, root = self.counts(uneven), self.random.choice(self.ranks)
        whole, options = make(sum(counts)), {"root": root, "counts": counts if uneven else None}
        parts = cut(whole, counts)
        return [
            Step("scatter", whole if r == root else None, parts[r], options) for r in self.ranks
        ]

    def all_to_all(self, make, uneven):
        counts = (
            [self.counts(True) for _ in self.ranks] if uneven else [self.counts(False)] * self.size
        )
        parts = [[make(rows) for rows in each] for each in counts]
        steps = []
        for rank in self.ranks:
            incoming = [each[rank] for each in parts]
            options = {"counts": counts[rank], "out_counts": [len(part) for part in incoming]}
            arrays = np.concatenate(parts[rank]), np.concatenate(incoming)
            steps.append(Step("all_to_all", *arrays, options if uneven else {}))
        return steps

    def rooted(self, make, _):
        if self.random.random() < 0.3:
            return [Step("barrier") for _ in self.ranks]
        arrays, root = [make(2) for _ in self.ranks], self.random.choice(self.ranks)
        return [Step("broadcast", array, arrays[root], {"root": root}) for array in arrays]

    def add_transfers(self, batches):
        # The messages of one tag are alike in shape, since a receive may take any of them.
        forms = {tag: (2, self.random.choice(WIDTHS), self.random.choice(TYPES)) for tag in TAGS}
        for _ in range(self.random.randrange(6 * self.size)):
            source, target = self.random.choices(self.ranks, k=2)
            tag = self.random.choice(TAGS)
            message = self.array(*forms[tag])
            first, second = self.random.choices(range(BATCHES), k=2)
            send = Step("send", message, options={"peer": target, "tag": tag})
            recv = Step("recv", np.full_like(message, 9), options={"peer": source, "tag": tag})
            self.insert(batches[source][first], send)
            self.insert(batches[target][first if source == target else second], recv)
        sent = collections.defaultdict(lambda: collections.defaultdict(collections.deque))
        for rank in self.ranks:
            for step in steps_of(batches[rank], "send"):
                sent[step.options["peer"], step.options["tag"]][rank].append(step.array)
        for rank in self.ranks:
            # Only a tag's last receives take any source, so that none robs a later one.
            loose = {tag: self.random.randrange(4) for tag in TAGS}
            for step in reversed(steps_of(batches[rank], "recv")):
                tag = step.options["tag"]
                step.sent = sent[rank, tag]
                if step.options["peer"] != rank and loose[tag] > 0:
                    step.options["peer"] = None
                    loose[tag] -= 1

    def insert(self, batch, step):
        batch.insert(self.random.randint(0, len(batch)), step)


def cut(array, counts):
    return np.split(array, np.cumsum(counts)[:-1])


def steps_of(batches, method):
    return [step for batch in batches for step in batch if step.method == method]


class Runner:
    """Makes one rank's calls, each batch in a manner of its own choice."""

    def __init__(self, comm, seed):
        self.comm, self.random = comm, random.Random(f"{seed} {comm.rank}")

    def run_phase(self, batches):
        made, waits = [], []
        for batch in batches:
            has_transfers = any(step.method in ("send", "recv") for step in batch)
            manner = self.random.choice(["start", "start", "group", "alone"])
            named = all(step.options.get("peer", 0) is not None for step in batch)
            if has_transfers and not (batch is batches[-1] and named):
                manner = "start"
            request = None
            if manner == "start":
                with self.comm.start() as request:
                    results = [self.call(step) for step in batch]
                if has_transfers or self.random.random() < 0.7:
                    waits.append(self.waiter(request))
                else:
                    self.waiter(request)()
            elif manner == "alone" and len(batch) == 1:
                results = [self.call(batch[0])]
            else:
                with self.comm.group():
                    results = [self.call(step) for step in batch]
            made.append((batch, results, request))
        self.random.shuffle(waits)
        for wait in waits:
            wait()
        for batch, results, request in made:
            check(batch, results, request)
        self.comm.barrier()  # Or a receive from any source could take a send of the next phase.

    def waiter(self, request):
        def poll():
            assert any(request.wait(0.002) for _ in range(15_000))

        def await_callback():
            assert called.wait(30) and request.wait(0)

        wait = self.random.choice([request.wait, request.wait, poll, await_callback])
        if wait is await_callback:
            called = threading.Event()
            request.add_done_callback(lambda _: called.set())
        return wait

    def call(self, step):
        method, options = getattr(self.comm, step.method), step.options
        if step.method == "barrier":
            return method()
        may_have_out = step.expected is not None and step.method != "broadcast"
        if step.method == "scatter" or (may_have_out and self.random.random() < 0.5):
            options = options | {"out": self.copy(np.full_like(step.expected, 9))}
        return method(None if step.array is None else self.copy(step.array), **options)

    def copy(self, array):
        return np.array(array, order=self.random.choice("CCF"))


def check(batch, results, request):
    receives = steps_of([batch], "recv")
    sources = iter(request.sources() if request else [step.options["peer"] for step in receives])
    for step, result in zip(batch, results, strict=True):
        expected = step.expected
        if step.method == "recv":
            source = next(sources)
            assert step.options["peer"] in (None, source)
            expected = step.sent[source].popleft()
        assert np.shape(result) == np.shape(expected), (step.method, step.options)
        if not np.array_equal(result, expected):
            assert_array_equal(result, expected, f"{step.method} {step.options}")


@pytest.mark.parametrize("transport", ["reference", "shm", "tcp"])
@pytest.mark.parametrize("seed", range(10))
def test_a_random_program_agrees_with_numpy(request, monkeypatch, transport, seed):
    size = 1 + seed % 5
    generator = Generator(seed, size)
    phases = [generator.phase() for _ in range(10)]

    def act(comm):
        if transport != "reference" and size > 1:
            assert comm.rank_info((comm.rank + 1) % size).transport == transport
        runner = Runner(comm, seed)
        for phase in phases:
            runner.run_phase(phase[comm.rank])

    if transport == "reference":
        muster.testing.run(size, act)
    else:
        native = request.getfixturevalue("native")
        monkeypatch.setenv("MUSTER_TRANSPORT", transport)
        native(size, act)
