"""Orders calls on CUDA tensors with PyTorch's streams. The program has imported PyTorch."""

import functools
import sys
from typing import Any


def stream_for(device: Any) -> int:
    """A cudaStream_t that has, so far, the work of the device's current stream."""
    current = sys.modules["torch"].cuda.current_stream(device)
    if current.cuda_stream != 0:
        return int(current.cuda_stream)
    # The handle of a default stream names no device, and the thread's current one may be another.
    proxy = _proxy(device)
    proxy.wait_stream(current)
    return int(proxy.cuda_stream)


def finish_copies(device: Any) -> None:
    """Waits for the device's current stream, since a call's results are for every stream."""
    sys.modules["torch"].cuda.current_stream(device).synchronize()


@functools.cache
def _proxy(device: Any) -> Any:
    return sys.modules["torch"].cuda.Stream(device)
