"""`muster bench bootstrap`: a real root, and simulated hosts on loopback."""

import pytest

from harness import assert_blames


@pytest.mark.parametrize("mode", [[], ["--direct"], ["--floor"]])
def test_every_host_gets_the_right_table(muster, mode):
    done = muster("bench", "bootstrap", "--ranks", 803, "--ranks-per-host", 8, "--json", *mode)
    assert done.returncode == 0, done.stderr
    assert (done.json["hosts"], done.json["wrong_tables"]) == (101, 0)
    assert 2 * 803 < done.json["table_bytes"] <= 8 * 803


def test_a_table_of_several_chunks(muster):
    done = muster("bench", "bootstrap", "--ranks", 150_000, "--ranks-per-host", 1000, "--json")
    assert (done.returncode, done.json["wrong_tables"]) == (0, 0), done.stderr
    assert done.json["table_bytes"] > 256 * 1024


def test_missing_ranks_are_named_with_their_hosts(muster):
    done = muster("bench", "bootstrap", "--ranks", 800, "--missing", "3,16-23", "--json")
    hosts = ["sim-0000000", "sim-0000002"]
    assert_blames(done.json["report"], "never_connected", "3,16-23", hosts)
    assert done.json["why_lines"] <= 24


def test_it_says_that_the_hosts_are_simulated(muster):
    assert "2 simulated hosts" in muster("bench", "bootstrap", "--ranks", 16).stdout


@pytest.mark.parametrize("missing", ["16", "0-15", "x"])
def test_a_bad_missing_list_is_refused(muster, missing):
    done = muster("bench", "bootstrap", "--ranks", 16, "--missing", missing)
    assert done.returncode == 2
    assert "--missing" in done.stderr
