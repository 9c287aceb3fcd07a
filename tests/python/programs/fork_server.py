"""Imports PyTorch once, and then runs each script that it is asked for in a forked child.

It never reaps a child, so a child's id and exit status stay in /proc until the server ends.
"""

import ctypes
import gc
import json
import os
import runpy
import signal
import sys

import torch._dynamo  # noqa: F401
import torch.distributed.fsdp  # noqa: F401
import torch.distributed.pipelining  # noqa: F401

PR_SET_PDEATHSIG = 1

gc.freeze()  # Or each child would copy the whole heap when it exits.
while line := sys.stdin.readline():
    request = json.loads(line)
    if pid := os.fork():
        os.setpgid(pid, pid)
        print(pid, flush=True)
        continue
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    for descriptor, path in enumerate([os.devnull, request["out"], request["err"]]):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    os.environ.update(request["env"])
    sys.argv = request["command"]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
    break
