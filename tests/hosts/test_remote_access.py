"""What another host may read from a rank's root, and write to it."""

from harness.running import form


def test_reading_and_writing_need_the_token(new_job, network, muster):
    inside, outside = network.add_hosts(2)
    job = new_job(2, root=f"{inside.ip}:29500", MUSTER_TOKEN="secret")
    form(job, hosts=[inside] * 2)

    def status(command, token, host=outside):
        env = {"MUSTER_TOKEN": token}
        return muster(command, "--root", job.root, env=env, host=host).returncode

    assert (status("why", "secret"), status("why", None, inside)) == (0, 0)
    for token in (None, "another"):
        assert status("why", token) == 3
        assert status("abort", token) != 0
        assert status("abort", token, inside) != 0
    job.assert_succeeds()


def test_without_a_token_there_is_one_warning_and_no_remote_write(new_job, network, muster):
    inside, outside = network.add_hosts(2)
    job = new_job(2, root=f"{inside.ip}:29500")
    ranks = form(job, hosts=[inside] * 2)
    assert muster("why", "--root", job.root, host=outside).returncode == 0
    assert muster("abort", "--root", job.root, host=outside).returncode != 0
    job.assert_succeeds()
    assert sum(rank.stderr.count("MUSTER_TOKEN") for rank in ranks) == 1
