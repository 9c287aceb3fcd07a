"""The build backend: Hatchling's wheel, plus the library, the programs and what they need."""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling import build as hatchling
from hatchling.build import build_editable, build_sdist, get_requires_for_build_editable

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]

_BUNDLED = (
    "bin/muster",
    "bin/musterd",
    "lib/libmuster.so.0",
    "lib/libnccl-profiler-muster.so",
    "libexec/muster-observer",
)
# Only an install from the pinned toolchain has this folder, and needs nothing else but glibc 2.28.
_OWN_LIBRARIES = "lib/muster"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: object = None,
) -> str:
    """`./dev package` names an install that it has built, and its architecture, in the settings."""
    settings = config_settings or {}
    arch = settings.get("arch", platform.machine())
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        install = Path(settings.get("install") or _build_install(work / "prefix"))
        _module("wheel", "unpack", "--dest", work / "tree", work / hatchling.build_wheel(folder))
        (tree,) = (work / "tree").iterdir()
        (metadata,) = tree.glob("*.dist-info")
        _add_programs(install, tree / "muster/_bundle")
        notices = metadata / "licenses"
        shutil.copytree(install / "share/doc/muster/notices", notices, dirs_exist_ok=True)
        (work / "out").mkdir()
        if (install / _OWN_LIBRARIES).exists():
            _set_platform(metadata, f"manylinux_2_28_{arch}")
            _module("wheel", "pack", "--dest-dir", work / "out", tree)
        else:
            _set_platform(metadata, f"linux_{arch}")
            _add_debian_notices(install, notices)
            _module("wheel", "pack", "--dest-dir", work / "tree", tree)
            # Copies in each library that manylinux does not promise, under a name of its own.
            _module("auditwheel", "repair", "--wheel-dir", work / "out", *work.glob("tree/*.whl"))
        (wheel,) = (work / "out").iterdir()
        shutil.copy(wheel, wheel_directory)
        return wheel.name


def _module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def _build_install(prefix: Path) -> Path:
    # pip builds from Git in a folder that it then deletes, so leave no Bazel server or tree for it.
    disposable = not Path("bazel-bin").exists()
    try:
        subprocess.run(["./dev", "install", prefix], check=True)
    finally:
        if disposable and Path("bazel-bin").exists():
            subprocess.run(["./dev", "clean"], check=False)
    return prefix


def _add_programs(install: Path, bundle: Path) -> None:
    own = [str(path.relative_to(install)) for path in install.glob(f"{_OWN_LIBRARIES}/*")]
    for name in (*_BUNDLED, *own):
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(install / name, bundle / name)


def _add_debian_notices(install: Path, notices: Path) -> None:
    """Adds the copyright files of the packages whose libraries the programs load."""
    needed = subprocess.check_output(["ldd", *(install / name for name in _BUNDLED)], text=True)
    names = {f"*/{name}" for name in re.findall(r"(\S+) => /(?:usr/)?lib/", needed)}
    owners = subprocess.check_output(["dpkg-query", "--search", *names], text=True)
    for package in {line.partition(":")[0] for line in owners.splitlines()}:
        (notices / package).mkdir(exist_ok=True)
        shutil.copy(f"/usr/share/doc/{package}/copyright", notices / package)


def _set_platform(metadata: Path, tag: str) -> None:
    path = metadata / "WHEEL"
    text = path.read_text().replace("Root-Is-Purelib: true", "Root-Is-Purelib: false")
    path.write_text(text.replace("py3-none-any", f"py3-none-{tag}"))
