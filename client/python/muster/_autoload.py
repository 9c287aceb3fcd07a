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


def _create_group(options: Any, _backend_options: object) -> Any:
    from muster.torch._group import create_group

    return create_group(options)


def register() -> None:
    import torch.distributed  # This may itself call register.

    if torch.distributed.is_available():
        _register_once()


@functools.cache
def _register_once() -> None:
    import torch.distributed as dist

    dist.register_rendezvous_handler("muster", _rendezvous)
    dist.Backend.register_backend("muster", _create_group, extended_api=True, devices=["cpu"])
    if os.environ.get("MUSTER_WRAPPER"):
        _take_over_env()
    if _observe_is_on():
        from muster import observer

        observer.install()


def _observe_is_on() -> bool:
    value = os.environ.get("MUSTER_OBSERVE", "")
    word = value.strip().lower()
    if word not in (*_ON, *_OFF):
        # Not warnings.warn, which would fail `import torch` under -W error.
        print(f"muster: MUSTER_OBSERVE={value!r} is not 1 or 0, so it is off", file=sys.stderr)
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
