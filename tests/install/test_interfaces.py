"""What libmuster exports and needs, and the wire's schema."""

import re
import runpy

import pytest

from harness import PREFIX, REPOSITORY

tool = runpy.run_path(str(REPOSITORY / "tools/interfaces.py"))


@pytest.mark.parametrize("name", tool["INTERFACES"])
def test_matches_its_baseline(name):
    baseline = set((tool["BASELINES"] / name).read_text().splitlines())
    current = set(tool["INTERFACES"][name]())
    assert not baseline - current, "removing or changing these breaks programs that exist"
    assert not current - baseline, "record these additions with ./dev baselines"


def test_exports_exactly_the_header():
    header = "".join(path.read_text() for path in PREFIX.glob("include/muster/*.h"))
    declared = re.findall(r"^MUSTER_API [^(]*\b(muster_\w+)\(", header, re.MULTILINE)
    assert {symbol.partition("@")[0] for symbol in tool["symbols"]()} == set(declared)


def test_has_a_soname_and_links_neither_grpc_nor_libfabric(run):
    dynamic = run(["readelf", "--dynamic", PREFIX / "lib/libmuster.so"]).stdout
    assert "soname: [libmuster.so.0]" in dynamic
    assert not re.search("grpc|fabric", dynamic)
