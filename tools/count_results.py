"""Adds up the JUnit files of a test run, and prints "N passed, N failed"."""

import argparse
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tests-status", type=int, default=0, help="exit status of the test run")
    parser.add_argument("--lint-status", type=int, help="exit status of the linters")
    args = parser.parse_args()

    counts = Counter(
        outcome(case)
        for file in args.folder.glob("*.xml")
        for case in ElementTree.parse(file).iter("testcase")
    )
    if args.tests_status and not counts["failed"]:
        counts["failed"] = 1  # The build failed, or a runner died.
    if args.lint_status is not None:
        counts["failed" if args.lint_status else "passed"] += 1
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")


if __name__ == "__main__":
    main()
