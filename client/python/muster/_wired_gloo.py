"""Makes "gloo" mean Muster before PyTorch 2.14, whose table of backends does not have Gloo."""

import functools
import inspect
from typing import Any

from torch.distributed import distributed_c10d as c10d

# PyTorch is given this name in place of "gloo". The program sees it only in a few errors.
ALIAS = "muster_as_gloo"


def replace() -> None:
    form = c10d._new_process_group_helper

    @functools.wraps(form)
    def new_process_group(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(form).bind(*args, **kwargs)
        asked = given.arguments["backend"]
        config = c10d.BackendConfig(asked)
        backends = config.get_device_backend_map()
        if "gloo" not in backends.values():
            return form(*args, **kwargs)
        given.arguments["backend"] = ",".join(
            f"{device}:{ALIAS if name == 'gloo' else name}" for device, name in backends.items()
        )
        group, store = form(*given.args, **given.kwargs)
        if group in c10d._world.pg_map:  # Programs ask for the name, and so does monitored_barrier.
            c10d._world.pg_map[group] = (asked, store)
            c10d._world.pg_backend_config[group] = str(config)
        return group, store

    c10d._new_process_group_helper = new_process_group
