"""Assertions on what Muster prints."""


def expand(ranks):
    """The set of ranks in "3,6-7", or in any iterable of numbers."""
    if not isinstance(ranks, str):
        return set(ranks)
    ranges = [part.split("-") for part in ranks.split(",") if part]
    return {rank for ends in ranges for rank in range(int(ends[0]), int(ends[-1]) + 1)}


def assert_blames(report, cause, ranks, hosts=None, confidence=None):
    """The root cause is `cause`, of exactly these ranks, and no finding blames another rank.

    Takes a report or a step's result, and returns the first finding.
    """
    if not isinstance(report, dict):
        assert report.report, f"no report in {report}"
        report = report.report
    assert report["findings"], f"no finding in {report}"
    first, *rest = report["findings"]
    assert (first["cause"], expand(first["ranks"])) == (cause, expand(ranks)), report
    for finding in rest:
        assert finding.get("consequence") or expand(finding["ranks"]) <= expand(ranks), report
    if hosts is not None:
        assert sorted(first["hosts"]) == sorted(hosts), report
    if confidence is not None:
        assert first["confidence"] == confidence, report
    return first


BENCH = "muster bench all_reduce -b 8 -e 64M -f 4 -n 1 -w 0"


def assert_bench_is_right(table):
    """BENCH has printed all its sizes, each with #wrong 0."""
    rows = [line.split() for line in table.splitlines() if line.strip()[:1].isdigit()]
    assert [int(row[0]) for row in rows] == [8 * 4**i for i in range(12)], table
    assert {(row[-5], row[-1]) for row in rows} == {("0", "0")}, table
