"""Keeps torch.compile from tracing Muster's code."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """Like torch.compiler.disable, which would import Dynamo and cost time in every call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    function.__dict__["_torchdynamo_disable"] = True
    return function
