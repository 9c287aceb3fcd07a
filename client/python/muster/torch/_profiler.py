"""Shows a call in PyTorch's profiler, from its start until its request has finished."""

from collections.abc import Sequence

import torch

is_on = torch.autograd._profiler_enabled


class Span:
    def __init__(self, name: str, inputs: Sequence[torch.Tensor]) -> None:
        record = torch.autograd._record_function_with_args_enter(name, *inputs)
        # A future carries the profiler's state to the thread that ends the span.
        self._future = torch.futures.Future()
        torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, self._future)

    def end(self) -> None:
        self._future.set_result(None)
