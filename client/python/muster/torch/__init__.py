"""Muster for torch.distributed: the `muster://` init method and the `muster` CPU backend.

With the package installed, `import torch` registers both. Importing this module does too.
"""

from muster._autoload import register
from muster.torch._process_group import ProcessGroup
from muster.torch._reconfigurable import reconfigure
from muster.torch._store import Store
from muster.torch._zeros import zeros

__all__ = ["ProcessGroup", "Store", "reconfigure", "zeros"]

register()
