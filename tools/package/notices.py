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
        shutil.copytree(unpacked / "info/licenses", folder, dirs_exist_ok=True)
    folder.mkdir(exist_ok=True)
    # A package may be here in two releases: one compiled in, and one that musterd loads.
    with (folder / "ABOUT").open("a") as about:
        print(f"{package['name']} {package['version']}: {package['license']}", file=about)


def unpackaged_licences(cache: Path, arch: str) -> Iterator[tuple[str, str]]:
    """The licences that no package keeps in its info/licenses: each one's path, and its text."""
    # GCC's libraries are under the GPL with an exception. Their packages have only the exception.
    (make,) = (package for package in packages_in(cache / "tools") if package["name"] == "make")
    gpl = Path(make["extracted_package_dir"]) / "info/licenses/COPYING"
    exception = cache / f"shared-{arch}/share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION"
    for library in ("libgcc", "libstdcxx"):
        yield f"{library}/{gpl.name}", gpl.read_text()
        yield f"{library}/{exception.name}", exception.read_text()
    (grpc,) = cache.glob("sources/grpcio-*")
    (utf8,) = cache.glob("sources/grpcio_tools-*/third_party/protobuf/third_party/utf8_range")
    yield "boringssl/LICENSE", (grpc / "LICENSE").read_text()
    yield "utf8_range/LICENSE", (utf8 / "LICENSE").read_text()
    sorting = (grpc / "third_party/address_sorting/address_sorting.c").read_text()
    yield "address_sorting/LICENSE", sorting.partition("#include")[0]


def main(prefix: Path, cache: Path, arch: str) -> None:
    notices = prefix / "share/doc/muster/notices"
    compiled_in = {line.partition("=")[0] for line in HEADER_LIST.read_text().splitlines()}
    for package in packages_in(cache / "headers"):
        if package["name"] in compiled_in:
            copy_licence(package, notices)
    bundled = {f"lib/{library.name}" for library in prefix.glob("lib/muster/*")}
    for package in packages_in(cache / f"shared-{arch}"):
        if bundled.intersection(package["files"]):
            copy_licence(package, notices)
    for path, text in unpackaged_licences(cache, arch):
        (notices / path).parent.mkdir(exist_ok=True)
        (notices / path).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
