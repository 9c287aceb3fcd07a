"""A simulated NCCL, which calls a profiler plugin as NCCL 2.27 (v4) or 2.28 (v5) does.

Usage: replay.py VERSION NODES RANK SIZE FOLDER STEP...

The steps are those of rank.cu. No data moves: ranks meet through files in FOLDER, and a thread
stands for the CUDA stream. Three more steps stand for what cannot be had from NCCL at will:

  lose what=all|stops   lose the KernelCh events of the next call, or only their stops
  jam                   let no later kernel end
  twin                  open another rank of the first communicator in this process
"""

import collections
import ctypes as c
import itertools
import os
import queue
import sys
import threading
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

GROUP, COLL, P2P, PROXY_OP, KERNEL_CH = 1, 2, 4, 8, 64
GROUP_API, COLL_API, P2P_API = 256, 512, 1024
KERNEL_CH_STOP, GROUP_START_API_STOP, GROUP_END_API_START = 22, 23, 24
CHANNELS = 2
STREAM = 0x5EA0
BUFFERED_BYTES = 1 << 17
FUNCTIONS = {
    "all_reduce": b"AllReduce",
    "all_gather": b"AllGather",
    "broadcast": b"Broadcast",
    "send": b"Send",
    "recv": b"Recv",
}
DATATYPES = {"float32": (b"ncclFloat32", 4), "int32": (b"ncclInt32", 4), "uint8": (b"Unknown", 1)}
LONGEST_WAIT = 300


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


text, pointer, size_t = c.c_char_p, c.c_void_p, c.c_size_t
MEMBERS = {
    COLL: struct(
        seqNumber=c.c_uint64,
        func=text,
        sendBuff=pointer,
        recvBuff=pointer,
        count=size_t,
        root=c.c_int,
        datatype=text,
        nChannels=c.c_uint8,
    ),
    P2P: struct(
        func=text, buff=pointer, datatype=text, count=size_t, peer=c.c_int, nChannels=c.c_uint8
    ),
    COLL_API: struct(
        func=text, count=size_t, datatype=text, root=c.c_int, stream=pointer, captured=c.c_bool
    ),
    P2P_API: struct(func=text, count=size_t, datatype=text, stream=pointer, captured=c.c_bool),
    KERNEL_CH: struct(channelId=c.c_uint8, pTimer=c.c_uint64),
}


class Plugin:
    """The plugin's table of functions, none of which may fail."""

    def __init__(self, version):
        self.version = version
        self.mask = c.c_int(0)
        name = os.environ["NCCL_PROFILER_PLUGIN"]
        library = c.CDLL(name if "/" in name else f"libnccl-profiler-{name}.so")
        self._table = (pointer * 6).in_dll(library, f"ncclProfiler_v{version}")

    def _call(self, index, *arguments):
        assert c.CFUNCTYPE(c.c_int)(self._table[index])(*arguments) == 0

    def init(self, comm_hash, nodes, size, rank):
        context, comm_hash, mask = pointer(), c.c_uint64(comm_hash), c.byref(self.mask)
        middle = (comm_hash, mask, None) if self.version == 5 else (mask, None, comm_hash)
        self._call(1, c.byref(context), *middle, nodes, size, rank, None)
        return context

    def start(self, context, kind, parent=None, **fields):
        if not self.mask.value or (kind >= GROUP_API and self.version == 4):
            return None
        # NCCL's adapters leave whatever they do not set uninitialised.
        event = (c.c_char * 112).from_buffer_copy(b"\xa5" * 112)
        (c.c_uint64 if self.version == 5 else c.c_uint8).from_buffer(event).value = kind
        pointer.from_buffer(event, 8).value = parent
        member = MEMBERS[kind].from_buffer(event, 24) if fields else None
        for name, value in fields.items():
            setattr(member, name, value)
        handle = pointer()
        self._call(2, context, c.byref(handle), event)
        return handle.value

    def stop(self, handle):
        if handle:
            self._call(3, pointer(handle))

    def record(self, handle, state):
        if handle:
            self._call(4, pointer(handle), state, None)

    def finalize(self, context):
        if context:
            self._call(5, context)


@dataclass(eq=False)
class Comm:
    hash: int
    size: int
    rank: int
    context: pointer
    sequence: collections.Counter = field(default_factory=collections.Counter)
    turns: collections.Counter = field(default_factory=collections.Counter)
    connected: set = field(default_factory=set)


@dataclass
class Task:
    comm: Comm
    func: bytes
    count: int
    datatype: bytes
    bytes: int
    peer: int
    lose: str
    api: int | None = None

    @property
    def transfer(self):
        return self.func in (b"Send", b"Recv")

    @property
    def link(self):
        """Names the connection that the task needs, and gives the ranks on it."""
        if not self.transfer:
            return "ring", range(self.comm.size)
        ends = (self.comm.rank, self.peer)[:: 1 if self.func == b"Send" else -1]
        return f"{ends[0]}to{ends[1]}", ends


class Nccl:
    def __init__(self, version, nodes, rank, size, folder):
        self.plugin = Plugin(version)
        self.nodes, self.rank, self.folder = nodes, rank, folder
        self.comms = {}
        self.depth, self.group, self.tasks = 0, None, []
        self.graph, self.capturing = [], False
        self.losing, self.jammed = "", False
        self.stream = queue.Queue()
        threading.Thread(target=self._run_stream, daemon=True).start()
        self.split("world", ",".join(map(str, range(size))))

    def _meet(self, meetings):
        """Arrives at each (comm, name, ranks), and then waits until those ranks have arrived."""
        for comm, name, _ in meetings:
            (self.folder / f"{comm.hash}.{name}.{comm.rank}").touch()
        deadline = time.monotonic() + LONGEST_WAIT
        for comm, name, ranks in meetings:
            while not all((self.folder / f"{comm.hash}.{name}.{r}").exists() for r in ranks):
                assert time.monotonic() < deadline
                time.sleep(0.002)

    def split(self, name, ranks):
        members = [int(rank) for rank in ranks.split(",")]
        if self.rank in members:
            comm_hash = zlib.crc32(f"{self.folder} {name}".encode()) << 32 | 1
            place = (len(members), members.index(self.rank))
            context = self.plugin.init(comm_hash, min(self.nodes, len(members)), *place)
            self.comms[name] = Comm(comm_hash, *place, context)

    def twin(self):
        world = self.comms["world"]
        context = self.plugin.init(world.hash, self.nodes, world.size, world.size - 1 - world.rank)
        self.comms["twin"] = Comm(world.hash, world.size, world.size - 1 - world.rank, context)

    def call(self, verb, comm="world", count=1 << 20, dtype="float32", peer=0):
        datatype, width = DATATYPES[dtype]
        count, peer = int(count), int(peer)
        task = Task(self.comms[comm], FUNCTIONS[verb], count, datatype, count * width, peer, "")
        task.lose, self.losing = self.losing, ""
        self.group_start()
        if count or task.transfer:
            if not self.tasks:
                self.group = self.plugin.start(task.comm.context, GROUP_API)
                self.plugin.record(self.group, GROUP_START_API_STOP)
            kind, root = (P2P_API, {}) if task.transfer else (COLL_API, {"root": peer})
            shape = {"func": task.func, "count": count, "datatype": datatype, **root}
            task.api = self.plugin.start(
                task.comm.context, kind, self.group, stream=STREAM, captured=self.capturing, **shape
            )
            self.plugin.stop(task.api)
            self.tasks.append(task)
        self.group_end()

    def all_to_all(self, comm="world", count=1 << 10):
        self.group_start()
        for peer, verb in itertools.product(range(self.comms[comm].size), ("send", "recv")):
            self.call(verb, comm, count, peer=peer)
        self.group_end()

    def group_start(self):
        self.depth += 1

    def group_end(self):
        self.depth -= 1
        if self.depth or not self.tasks:
            return
        self.plugin.record(self.group, GROUP_END_API_START)
        tasks, self.tasks = self.tasks, []
        fresh = [task for task in tasks if task.link[0] not in task.comm.connected]
        self._meet([(task.comm, *task.link) for task in fresh])
        for task in fresh:
            task.comm.connected.add(task.link[0])
        for comm in dict.fromkeys(task.comm for task in tasks):
            own = [task for task in tasks if task.comm is comm]
            plan = sorted(
                own, key=lambda task: (task.transfer, 0 if task.transfer else -task.bytes)
            )
            if not self.capturing:
                self.stream.put(self._announce(plan, persistent=False))
                continue
            self.graph.append(plan)
            if not self._has_proxy_work():
                self._announce(plan, persistent=True)
        self.plugin.stop(self.group)

    def _follows_kernels(self):
        return bool(self.plugin.mask.value & KERNEL_CH)

    def _has_proxy_work(self):
        """Between nodes, only some ranks use the network: here, the even ones."""
        return self._follows_kernels() or (self.nodes > 1 and self.rank % 2 == 0)

    def _announce(self, plan, persistent):
        """Gives the events of a launch, and returns the plan's tasks with their handles."""
        comm = plan[0].comm
        group = self.plugin.start(comm.context, GROUP)
        handles = []
        for task in plan:
            fields = {"func": task.func, "count": task.count, "datatype": task.datatype}
            if task.func in (b"AllGather", b"Broadcast"):
                fields |= {"count": task.bytes, "datatype": b"ncclInt8"}
            if task.transfer:
                fields |= {"peer": task.peer}
            else:
                fields |= {"root": task.peer, "seqNumber": comm.sequence[task.func]}
                comm.sequence[task.func] += not persistent or self._follows_kernels()
            kind = P2P if task.transfer else COLL
            parent = task.api if self.plugin.version == 5 else group
            handles.append(
                self.plugin.start(comm.context, kind, parent, nChannels=CHANNELS, **fields)
            )
            # A communicator whose init failed has no context, and its events still come.
            self.plugin.stop(self.plugin.start(None, kind, nChannels=CHANNELS, **fields))
        for handle in [*handles, group]:
            self.plugin.stop(handle)
        # With PXN, the context and the parent of a ProxyOp are addresses in another process.
        self.plugin.stop(self.plugin.start(pointer(0xDEAD0000), PROXY_OP, 0xBEEF0004))
        return list(zip(plan, handles, strict=True))

    def capture_start(self):
        self.graph, self.capturing = [], True

    def capture_end(self):
        self.capturing = False

    def replay(self):
        for plan in self.graph:
            silent = [(task, None) for task in plan]
            self.stream.put(self._announce(plan, True) if self._has_proxy_work() else silent)

    def _run_stream(self):
        while True:
            self._run_kernel(self.stream.get())
            self.stream.task_done()

    def _run_kernel(self, work):
        meetings, channels = [], []
        for task, handle in work:
            comm, (link, ranks) = task.comm, task.link
            if task.transfer and (task.peer == comm.rank or not task.count):
                continue
            comm.turns[link] += 1
            signature = "" if task.transfer else f"{task.func.decode()}{task.bytes}"
            buffered = task.func == b"Send" and task.bytes <= BUFFERED_BYTES
            meetings.append(
                (comm, f"{link}.{comm.turns[link]}{signature}", [] if buffered else ranks)
            )
            if not self._follows_kernels() or task.lose == "all":
                continue
            # A transfer that is too small for all its channels uses fewer than it announces.
            for channel in range(1 if task.transfer and task.bytes < 4096 else CHANNELS):
                started = self.plugin.start(comm.context, KERNEL_CH, handle, channelId=channel)
                channels += [] if task.lose == "stops" else [started]
        self._meet(meetings)
        time.sleep(LONGEST_WAIT if self.jammed else 0)
        for handle in channels:
            self.plugin.record(handle, KERNEL_CH_STOP)
            self.plugin.stop(handle)

    def sync(self):
        self.stream.join()

    def lose(self, what):
        self.losing = what

    def jam(self):
        self.sync()
        self.jammed = True

    def sleep(self, ms):
        time.sleep(int(ms) / 1000)

    def pause(self):
        print("paused", flush=True)
        sys.stdin.readline()

    def destroy(self):
        self.sync()
        for comm in self.comms.values():
            self.plugin.finalize(comm.context)


def main(version, nodes, rank, size, folder, *steps):
    nccl = Nccl(int(version), int(nodes), int(rank), int(size), Path(folder))
    for step in steps:
        verb, *words = step.split()
        options = dict(word.split("=") for word in words)
        if verb in FUNCTIONS:
            nccl.call(verb, **options)
        else:
            getattr(nccl, verb)(**options)
    nccl.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
