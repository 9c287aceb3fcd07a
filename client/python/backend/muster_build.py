"""The build backend: Hatchling's wheel, plus libmuster, the CLI and the libraries they need."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling import build as hatchling
from hatchling.build import build_editable, build_sdist, get_requires_for_build_editable

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]

_BUNDLED = (
    "bin/muster",
    "lib/libmuster.so.0",
    "lib/libnccl-profiler-muster.so",
    "libexec/muster-observer",
)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        _module("wheel", "unpack", "--dest", work / "tree", work / hatchling.build_wheel(folder))
        (tree,) = (work / "tree").iterdir()
        _add_programs(tree / "muster" / "_bundle", work / "prefix")
        _mark_as_native(tree)
        _module("wheel", "pack", "--dest-dir", work / "tree", tree)
        # Copies in each library that manylinux does not promise, under a name of its own.
        _module("auditwheel", "repair", "--wheel-dir", work / "out", *work.glob("tree/*.whl"))
        (wheel,) = (work / "out").iterdir()
        shutil.copy(wheel, wheel_directory)
        return wheel.name


def _module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def _add_programs(bundle: Path, prefix: Path) -> None:
    # pip builds from Git in a folder that it then deletes, so leave no Bazel server or tree for it.
    disposable = not Path("bazel-bin").exists()
    try:
        subprocess.run(["./dev", "install", prefix], check=True)
    finally:
        if disposable and shutil.which("bazel"):
            subprocess.run(["bazel", "clean", "--expunge"], check=False)
    for name in _BUNDLED:
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(prefix / name, bundle / name)


def _mark_as_native(tree: Path) -> None:
    (path,) = tree.glob("*.dist-info/WHEEL")
    platform = sysconfig.get_platform().replace("-", "_")
    text = path.read_text().replace("Root-Is-Purelib: true", "Root-Is-Purelib: false")
    path.write_text(text.replace("py3-none-any", f"py3-none-{platform}"))
