"""A rank of a library that moves no data, and reports its calls through muster/observe.h.

Each line of its input is a step: "enter [OP]", "done", "end ERROR" or "exit STATUS". It prints "ok"
after starting and after each step. Its arguments are the library and the rendezvous.
"""

import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p, sizeof

WAITING, DONE = 2, 3


def struct(*fields):
    """A struct of these ctypes values, after its own size."""
    names = [("size", c_size_t), *((f"f{i}", type(field)) for i, field in enumerate(fields))]
    kind = type("Struct", (ctypes.Structure,), {"_fields_": names})
    return byref(kind(sizeof(kind), *fields))


def main():
    library = ctypes.CDLL(sys.argv[1])
    library.muster_observe_call.restype = c_uint64
    library.muster_last_error.restype = c_char_p
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    job = struct(c_int32(0), c_int32(0), c_char_p(sys.argv[2].encode()), c_char_p(b"toy"))
    if library.muster_observe_start(job) != 0:
        print(library.muster_last_error().decode(), file=sys.stderr)
    ranks = (c_int32 * size)(*range(size))
    members = c_void_p(ctypes.addressof(ranks)), c_int32(size), c_int32(rank), c_int32(0)
    group = library.muster_observe_group(struct(c_char_p(b"world"), *members))
    call = 0
    print("ok", flush=True)
    for line in sys.stdin:
        step, _, argument = line.strip().partition(" ")
        if step == "enter":
            numbers = *map(c_int32, (group, 0, WAITING, -1)), c_int64(0), c_int64(8)
            texts = map(c_char_p, (b"float32", argument.encode() or b"sum", b"toy.py:7 in step"))
            call = library.muster_observe_call(struct(*numbers, *texts, c_uint64(0)))
        elif step == "done":
            library.muster_observe_update(c_uint64(call), DONE)
        elif step == "end":
            library.muster_observe_end(argument.encode())
        else:
            sys.exit(int(argument))
        print("ok", flush=True)


main()
