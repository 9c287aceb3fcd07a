"""Registers Muster with a PyTorch older than 2.5, whose `import torch` loads no plug-in.

muster.pth imports this module when Python starts under `muster run`. The module is outside the
package, because importing the package takes time that most processes should not spend.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _torch_loads_plugins() -> bool:
    from importlib import metadata

    try:
        major, minor = metadata.version("torch").split(".")[:2]
        return (int(major), int(minor)) >= (2, 5)
    except (metadata.PackageNotFoundError, ValueError):
        return True


class _TorchFinder:
    """Waits on sys.meta_path for `import torch`."""

    _searching = False  # The search for the real module passes through this finder again.

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._searching or _torch_loads_plugins():
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load(module)
            importlib.import_module("muster._autoload").register()

        loader.exec_module = load_and_register
        return spec


sys.meta_path.insert(0, _TorchFinder())
