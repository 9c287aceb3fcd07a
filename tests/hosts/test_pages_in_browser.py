"""The pages as Chromium shows them. Screenshots stay in each test's folder."""

import re

import pytest

from harness.browser import Browser
from harness.daemons import await_report, hosted
from harness.process import wait_until
from harness.records import Records, cancelled_job
from harness.running import form, tell

HOSTILE = "\"'><img src=//n1/x onerror=alert(1)></title><script>alert(1)</script>{{job}}&amp;#?+"

# WCAG's contrast ratio between the text of element `e` and what lies behind that text.
CONTRAST = """{
    const light = colour => {
        const [r, g, b] = colour.match(/[0-9.]+/g).map(v => ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    let behind = e;
    while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') {
        behind = behind.parentElement;
    }
    const paper = light(getComputedStyle(behind).backgroundColor);
    const ratio = light(getComputedStyle(e).color) / paper;
    return Math.max(ratio, 1 / ratio);
}"""


@pytest.fixture
def host(network):
    return network.add_host()


@pytest.fixture
def browser(spawn, host, tmp_path):
    return Browser(spawn, host, tmp_path / "profile")


@pytest.fixture
def records(tmp_path):
    return Records(tmp_path / "records")


@pytest.fixture
def show(muster, browser, records, tmp_path):
    """show(report, picture) opens the job's page from `why --html`, and returns the file."""

    def write_and_open(report, picture):
        records.add(report, picture)
        page = tmp_path / "page.html"
        done = muster("why", "--state-dir", records.folder, "--html", page)
        assert done.returncode == 1, done.stderr
        browser.open(page.as_uri())
        return page

    return write_and_open


def assert_legible(browser, folder, name="page"):
    papers = set()
    for width, scheme in (420, "light"), (1200, "dark"), (1200, "light"):
        browser.set_screen(width, scheme)
        browser.screenshot(folder / f"{name}-{width}-{scheme}.png")
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        assert min(browser.each("body :not(i, hr, path)", CONTRAST)) >= 4.5
        papers.update(browser.each("body", "getComputedStyle(e).backgroundColor"))
    assert len(papers) == 2


@pytest.mark.parametrize(
    ("size", "per_host", "culprit", "culprits_host", "cards"),
    [(4, 2, 2, "gpu-01", 2), (512, 8, 301, "gpu-37", 64), (98304, 8, 70001, "gpu-8750", 1)],
)
def test_a_page_shows_the_culprit_at_any_size(
    show, browser, tmp_path, size, per_host, culprit, culprits_host, cards
):
    page = show(*cancelled_job(size, per_host, culprit))
    assert_legible(browser, tmp_path)
    who = f"{culprit} on {culprits_host}"
    assert browser.each("#verdict h2")[0].startswith(f"Rank {who} ")
    assert len(browser.each(".card")) == cards
    assert browser.text(".card.blamed b") == culprits_host
    assert browser.each(".card .suspect", "e.title") == [f"rank {culprit}: suspect, running"]
    assert f"waiting for 10m ! rank {who} (suspect, running)" in browser.text("#waits")
    assert "16:01:02 +2s finding straggler" in browser.text("#timeline")
    assert f"rank {culprit} {culprits_host} 98%" in browser.text("#lateness .blamed")
    assert browser.text("#stacks pre").startswith("data.py:88 in read_shard")
    assert "with signal 15 from slurmstepd" in browser.text("#endings")

    assert page.stat().st_size < 100_000
    assert browser.evaluate("document.documentElement.scrollHeight") < 5000
    assert browser.requests == [page.as_uri()]
    assert browser.complaints == []


def test_every_state_is_legible_and_has_a_mark_of_its_own(show, browser, tmp_path):
    states = ["exited", "stopped", "silent", "missing"]
    states += ["running", "waiting", "joined", "ready", "left"]
    report, picture = cancelled_job(16, 8, 14)
    picture["states"] = [{"name": name, "ranks": str(rank)} for rank, name in enumerate(states)]
    show(report, picture)
    assert_legible(browser, tmp_path)
    # A suspect's mark, and that of an unknown state, are the other two.
    assert len(set(browser.each(".legend .cell"))) == len(states) + 2


def test_a_huge_job_that_never_formed_shows_what_is_missing(show, browser, tmp_path):
    report, picture = cancelled_job(98304, 8, 70001)
    report["findings"] = [{"cause": "never_connected", "ranks": "4096-4351,90000-98303"}]
    picture = {
        "hosts": [*picture["hosts"][:11250], {"ranks": "90000-98303"}],
        "states": [
            {"name": "joined", "ranks": "0-4095,4352-39999,48000-89999"},
            {"name": "exited", "ranks": "40000-47999"},
            {"name": "missing", "ranks": "4096-4351,90000-98303"},
        ],
    }
    page = show(report, picture)
    assert_legible(browser, tmp_path)
    assert "suspect, missing 8,560 " in browser.text(".legend")
    assert browser.each(".map .cell", "e.title") == ["gpu-512: suspect, missing"]
    assert "host unknown ! 90000-98303" in browser.text(".cards")
    assert page.stat().st_size < 100_000


def test_the_map_pins_a_host_where_its_square_is(show, browser):
    report, picture = cancelled_job(98304, 8, 70001)
    show(report, picture)
    is_in_a_suspects_square = """{
        const pin = e.getBoundingClientRect(), square = document.querySelector('path.suspect');
        const centre = new DOMPoint(pin.x + pin.width / 2, pin.y + pin.height / 2);
        return square.isPointInStroke(centre.matrixTransform(square.getScreenCTM().inverse()));
    }"""
    assert browser.each(".map .cell", is_in_a_suspects_square) == [True]


def assert_inert(browser):
    assert browser.each("img, script") == []
    assert browser.each("[onerror]") == []
    assert browser.complaints == []


@pytest.mark.parametrize("size", [4, 2048])
def test_hostile_names_stay_text(show, browser, tmp_path, size):
    report, picture = cancelled_job(size, 2, 2, HOSTILE, lambda number: f"{HOSTILE}{number}")
    report |= {"user": HOSTILE, "command": "x" * 5000, "program": "a\u202eb"}
    report["endings"][0]["stderr_lines"] = [f"</pre>{HOSTILE}"]
    picture["stacks"][0] |= {"frames": [HOSTILE], "call": HOSTILE}
    picture["waits"][0]["call"] = HOSTILE
    page = show(report, picture)
    assert_inert(browser)
    assert browser.evaluate("document.title").startswith(HOSTILE)
    assert browser.each(".card.blamed h3", "e.title") == [f"{HOSTILE}1: 2-3"]
    for section in "h1", ".facts", "#waits", "#timeline", "#endings pre", "#stacks pre":
        assert HOSTILE in browser.text(section)
    assert r"a\xe2\x80\xaeb" in browser.text(".facts")
    assert_legible(browser, tmp_path)
    assert browser.requests == [page.as_uri()]


def test_a_page_forbids_loading_anything(show, browser):
    show(*cancelled_job(4, 2, 2))
    load = "fetch('http://127.0.0.1:1/'); document.body.append(document.createElement('script'))"
    browser.evaluate(f"{load}; document.querySelector('script').append('window.ran = true')")
    assert browser.evaluate("window.ran") is None
    wait_until(lambda: any("Content Security Policy" in text for text in browser.complaints))


def test_musterd_lists_jobs_and_hosts_and_links_to_each_job(
    musterd, host, browser, records, tmp_path
):
    names = [HOSTILE, "a/b ü", "train"]
    for name in names:
        report, picture = cancelled_job(8, 2, 5, name)
        report["findings"][0] |= {"cause": "silent"}
        records.add(report, picture)
    musterd("--pages-listen", "127.0.0.1", "--state-dir", records.folder, host=host)
    browser.open("http://localhost:29703/")
    assert_legible(browser, tmp_path, "overview")
    [row] = browser.each("#hosts tr:has(td)")
    assert row.split()[:6] == ["gpu-02", "SUSPECT", "3", "3", "silent", "3"]
    links = dict(browser.each("#jobs a", "[e.innerText, e.href]"))
    assert sorted(links) == names
    assert_inert(browser)
    for name, link in links.items():
        browser.open(link)
        assert browser.text("h1") == f"FAILED {name} attempt 1"
        assert_inert(browser)
    assert browser.each("header a", "e.href") == ["http://localhost:29703/"]


def test_a_served_page_follows_a_live_job(musterd, muster, new_job, host, browser):
    daemon = musterd("--pages-listen", "127.0.0.1", host=host)
    job = hosted(new_job, daemon, "train", 3)
    job.start(0, "init", host=host)
    await_report(muster, daemon, "train", joined=1)
    browser.open("http://127.0.0.1:29703/job?name=train")
    assert "Ranks 1 of 3" in browser.text(".facts")
    job.start(1, "init", host=host)
    await_report(muster, daemon, "train", joined=2)
    # A reload that is under way may still have the old count.
    loads = browser.loads
    wait_until(lambda: browser.loads > loads + 1, "the page to reload")
    assert "Ranks 2 of 3" in browser.text(".facts")


@pytest.mark.parametrize("on_loopback", [True, False])
def test_a_job_with_a_token_is_shown_only_on_loopback(
    musterd, muster, new_job, host, browser, on_loopback
):
    address = "127.0.0.1" if on_loopback else host.ip
    daemon = musterd("--pages-listen", address, host=host)
    for name, env in ("open", {}), ("private", {"MUSTER_TOKEN": "0123456789abcdef"}):
        hosted(new_job, daemon, name, 2, **env).start(0, "init", host=host)
        await_report(muster, daemon, name, joined=1)

    def read(path, selector):
        browser.open(f"http://{address}:29703{path}")
        return sorted(browser.each(selector))

    assert read("/", "#jobs a") == (["open", "private"] if on_loopback else ["open"])
    hidden = read("/job?name=private", "body") == read("/job?name=absent", "body")
    assert hidden != on_loopback


def test_a_real_jobs_page_shows_the_chain_of_waits_also_after_its_end(
    musterd, muster, new_job, host, browser, tmp_path
):
    daemon = musterd(host=host)
    job = hosted(new_job, daemon, "train", 4)
    halves = "split color=0 as=half only=0,1", "split color=1 as=half only=2,3"
    ranks = form(job, *halves, hosts=[host] * 4)
    tell(ranks[:3], "all_reduce comm=half", "barrier")
    page = tmp_path / "page.html"

    def shows_the_chain(state):
        muster("why", "train", "--html", page, host=host)
        browser.open(page.as_uri())
        return browser.text("h1 .badge") == state and "barrier" in browser.text("#waits")

    def assert_blames_rank_3():
        assert browser.each(".card .suspect") == ["! 3"]
        assert browser.each(".card .waiting") == ["‖ 0", "‖ 1", "‖ 2"]
        assert re.search(r"‖ rank 2 on n1 all_reduce[^‖]* ! rank 3 on n1", browser.text("#waits"))
        assert "formed" in browser.text("#timeline")
        assert_legible(browser, tmp_path, browser.text("h1 .badge"))

    await_report(muster, daemon, "train", state="stuck")
    wait_until(lambda: shows_the_chain("STUCK"), "the page to show both waits")
    assert_blames_rank_3()
    assert muster("abort", "train", host=host).returncode == 0
    wait_until(lambda: shows_the_chain("FAILED"), "the page to show the failure")
    assert_blames_rank_3()
