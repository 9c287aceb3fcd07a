"""notices.py PREFIX CACHE ARCH: adds to a pinned install the licences of all that it carries."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HEADER_LIST = Path(__file__).parents[1] / "packages/headers.conda"


def packages_in(environment: Path) -> Iterator[dict[str, Any]]:
    for record in sorted(environment.glob("conda-meta/*.json")):
        yield json.loads(record.read_text())


def copy_licence(package: dict[str, Any], notices: Path) -> None:
    folder = notices / package["name"]
    unpacked = Path(package["extracted_package_dir"])
    if not unpacked.exists():
        sys.exit(f"{unpacked} has been cleaned away; remove Muster's cache, and build again")
    if (unpacked / "info/licenses").exists():
        shutil.copytree(unpacked / "info/licenses", folder)
    folder.mkdir(exist_ok=True)
    (folder / "ABOUT").write_text(f"{package['name']} {package['version']}: {package['license']}\n")


def main(prefix: Path, cache: Path, arch: str) -> None:
    notices = prefix / "share/doc/muster/notices"
    compiled_in = {line.partition("=")[0] for line in HEADER_LIST.read_text().splitlines()}
    for package in packages_in(cache / "headers"):
        if package["name"] in compiled_in:
            copy_licence(package, notices)
    bundled = {f"lib/{library.name}" for library in prefix.glob("lib/muster/*")}
    for package in packages_in(cache / f"shared-{arch}"):
        if bundled.intersection(package["files"]) and not (notices / package["name"]).exists():
            copy_licence(package, notices)
    # GCC's libraries keep their licences among their files.
    for runtime in (cache / f"shared-{arch}/share/licenses").glob("lib*"):
        shutil.copytree(runtime, notices / runtime.name, dirs_exist_ok=True)
    (notices / "boringssl").mkdir()
    shutil.copy(next(cache.glob("sources/grpcio-*/LICENSE")), notices / "boringssl")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
