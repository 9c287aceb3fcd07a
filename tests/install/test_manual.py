"""The manual keeps up with the product."""

import re

from harness import REPOSITORY

PAGES = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_cause_has_an_entry_with_its_log_line():
    table = (REPOSITORY / "proto/report/cause.cc").read_text()
    causes = re.findall(r'Cause::k\w+,\s+"(\w+)"', table)
    page = (REPOSITORY / "docs/troubleshooting.md").read_text()
    assert sorted(re.findall(r"^### `(\w+)`\n\n```text\n\1\b", page, re.MULTILINE)) == sorted(
        causes
    )


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
