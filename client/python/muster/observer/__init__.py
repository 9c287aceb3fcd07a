"""Tells Muster's observer of a PyTorch job's calls. docs/observer.md has the whole picture.

Nothing here is public: `import torch` calls `install` when MUSTER_OBSERVE is on.
"""

from muster.observer import _session


def install() -> None:
    """Prepares to observe. Nothing starts before the process calls init_process_group."""
    with _session.guarded():
        from muster.observer import _exits, _forming, _stacks

        _exits.install()
        _stacks.install()
        _forming.install()
