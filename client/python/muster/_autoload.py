"""Registers Muster with PyTorch. `import torch` runs this, so it must be cheap and never fail."""

import functools
import os
import sys
import warnings
from typing import Any

_ON = ("1", "true", "yes", "on")
_OFF = ("", "0", "false", "no", "off")


def _rendezvous(url: str, **kwargs: Any) -> Any:
    from muster.torch._store import rendezvous

    return rendezvous(url, **kwargs)


def _create_backend(name: str, options: Any, _backend_options: object) -> Any:
    from muster.torch._factory import create

    return create(options, name)


def torchrun_handler() -> Any:
    """Every import of PyTorch's rendezvous package calls this, whichever backend is in use."""

    def create(parameters: Any) -> Any:
        from muster.torch._torchrun import Handler

        return Handler(parameters)

    return create


def serves(backend: object) -> bool:
    """Whether PyTorch makes a backend of Muster's for this name."""
    return backend == "muster" or (backend == "gloo" and _replaces_gloo())


def register() -> None:
    import torch.distributed  # This may itself call register.

    if torch.distributed.is_available():
        _register_once()


@functools.cache
def _register_once() -> None:
    import torch.distributed as dist

    dist.register_rendezvous_handler("muster", _rendezvous)
    _register_backend("muster", "muster")
    # PyTorch's Flight Recorder would show each call as unfinished, and double a small one's time.
    unrecorded: set[str] = getattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set())
    unrecorded.add("muster")
    if _replaces_gloo():
        _replace_gloo()
    if os.environ.get("MUSTER_WRAPPER"):
        _take_over_env()
    if _is_on("MUSTER_OBSERVE"):
        from muster import observer

        observer.install()


def _register_backend(key: str, name: str) -> None:
    """PyTorch finds the backend by `key`, and the backend calls itself `name`."""
    import torch.distributed as dist

    create = functools.partial(_create_backend, name)
    dist.Backend.register_backend(key, create, True, ["cpu", "cuda"])


@functools.cache
def _replaces_gloo() -> bool:
    return _is_on("MUSTER_REPLACE_GLOO")


def _replace_gloo() -> None:
    import torch.distributed as dist

    if "GLOO" in dist.Backend._plugins:
        _register_backend("gloo", "gloo")
    else:
        from muster import _wired_gloo

        _register_backend(_wired_gloo.ALIAS, "gloo")
        _wired_gloo.replace()


def _is_on(variable: str) -> bool:
    value = os.environ.get(variable, "")
    word = value.strip().lower()
    if word not in (*_ON, *_OFF):
        # Not warnings.warn, which would fail `import torch` under -W error.
        print(f"muster: {variable}={value!r} is not 1 or 0, so it is off", file=sys.stderr)
    return word in _ON


def _take_over_env() -> None:
    handlers = getattr(
        sys.modules.get("torch.distributed.rendezvous"), "_rendezvous_handlers", None
    )
    if isinstance(handlers, dict) and "env" in handlers:
        handlers["env"] = _rendezvous
    else:
        warnings.warn(
            "this PyTorch does not let Muster serve env://, so `muster why` will not see the "
            'job; pass init_method="muster://" to init_process_group',
            stacklevel=2,
        )
