"""musterd's gRPC API, through a client that shares no code with it."""

import os
import socket
import stat
import subprocess
import time
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from harness.daemons import await_report, hosted, why
from harness.fixtures import staged
from harness.process import PATIENCE, REPOSITORY, wait_until
from harness.wire import message_class

OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "musterd")]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    out = tmp_path_factory.mktemp("schemas") / "set"
    schemas = ["proto/admin.proto", "third_party/grpc_services/health.proto"]
    command = ["protoc", "-I.", "--include_imports", f"-o{out}", *schemas]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
        pool.Add(file)
    return pool


def stub(pool, channel, service="muster.v1.Admin"):
    """Its methods take a request's fields as keywords."""

    def bind(method):
        request, response = map(message_class, (method.input_type, method.output_type))
        kind = channel.unary_stream if method.name.startswith("Watch") else channel.unary_unary
        call = kind(f"/{service}/{method.name}", request.SerializeToString, response.FromString)
        return lambda **fields: call(request(**fields), timeout=PATIENCE)

    return SimpleNamespace(**{m.name: bind(m) for m in pool.FindServiceByName(service).methods})


def local_channel(daemon, options=()):
    daemon.wait_for_log("is listening")
    return grpc.insecure_channel(f"unix:{daemon.socket}.admin", [OPTIONS[0], *options])


def code_of(call, **fields):
    with pytest.raises(grpc.RpcError) as error:
        call(**fields)
    return error.value.code()


def test_list_report_watch_extend_abort(pool, musterd, muster, new_job):
    daemon = musterd()
    job = hosted(new_job, daemon, "train", 3, MUSTER_TOKEN="secret")
    rank = job.start(0, "init")
    await_report(muster, daemon, "train", joined=1)
    train = {"job": "train"}
    with local_channel(daemon) as channel:
        admin = stub(pool, channel)
        assert [report.job for report in admin.ListJobs().jobs] == ["train"]
        before = admin.GetReport(identity=train)
        assert before.findings[0].ranks == "1-2"
        admin.Extend(identity=train, extend_ms=60_000)
        after = admin.GetReport(identity=train)
        assert after.timeout_seconds == pytest.approx(before.timeout_seconds + 60, abs=1)

        assert code_of(admin.GetReport, identity={"job": "other"}) == grpc.StatusCode.NOT_FOUND
        assert code_of(admin.Abort) == grpc.StatusCode.INVALID_ARGUMENT
        watch = admin.WatchReport(identity=train)
        assert next(watch).joined == 1
        job.start(1, "init")
        assert any(report.joined == 2 for report in watch)
        admin.Abort(identity=train, reason="wrong data set")
        assert list(watch)[-1].state == "failed"
    assert "wrong data set" in rank.result("init").error
    assert stat.S_IMODE(os.stat(f"{daemon.socket}.admin").st_mode) == 0o600


def test_watchers_do_not_hold_up_an_abort(pool, musterd, muster, new_job):
    daemon = musterd()
    hosted(new_job, daemon, "train", 2).start(0, "init")
    await_report(muster, daemon, "train", joined=1)
    train = {"job": "train"}
    with local_channel(daemon) as channel:
        admin = stub(pool, channel)
        watches = []
        for _ in range(256):
            watches.append(admin.WatchReport(identity=train))
            assert next(watches[-1]).joined == 1
        one_more = admin.WatchReport(identity=train)
        assert code_of(lambda: next(one_more)) == grpc.StatusCode.RESOURCE_EXHAUSTED
        admin.Abort(identity=train)
        assert {list(watch)[-1].state for watch in watches} == {"failed"}


def test_a_client_may_send_keepalives(pool, musterd, muster, new_job):
    daemon = musterd()
    hosted(new_job, daemon, "train", 2).start(0, "init")
    await_report(muster, daemon, "train", joined=1)
    pings = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    with local_channel(daemon, pings) as channel:
        admin = stub(pool, channel)
        watch = admin.WatchReport(identity={"job": "train"})
        next(watch)
        time.sleep(6)  # By default gRPC would hang up at the third of these pings.
        admin.Abort(identity={"job": "train"})
        assert list(watch)[-1].state == "failed"


def test_health_and_reflection(pool, musterd):
    with local_channel(musterd()) as channel:
        assert stub(pool, channel, "grpc.health.v1.Health").Check().status == 1
        reflect = channel.stream_stream(
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        )
        list_services = b"\x3a\x00"
        assert b"muster.v1.Admin" in next(reflect(iter([list_services]), timeout=PATIENCE))
        for symbol, method in (
            (b"muster.v1.Admin", b"WatchReport"),
            (b"grpc.health.v1.Health", b"Check"),
        ):
            file_containing_symbol = bytes([0x22, len(symbol)]) + symbol
            assert method in next(reflect(iter([file_containing_symbol]), timeout=PATIENCE))


@pytest.fixture
def node(musterd, free_port, tmp_path):
    """node(key, peers) starts a daemon that serves gRPC on loopback, at `admin`."""

    def start(key, peers=()):
        port = free_port()
        secret, config = tmp_path / f"{port}.key", tmp_path / f"{port}.toml"
        secret.write_text(key * 32)
        secret.chmod(0o600)
        config.write_text(
            f'[admin]\nlisten = "127.0.0.1:{port}"\ncluster_key_file = "{secret}"\n'
            f"peers = {list(peers)}\n"
        )
        daemon = musterd("--config", config)
        daemon.admin, daemon.config = f"127.0.0.1:{port}", config
        daemon.wait_for_log("is listening")
        return daemon

    return start


def test_the_port_takes_only_the_cluster_key(pool, node, run):
    daemon, foreign = node("a"), node("b")
    ours, theirs = (
        run([staged("bin/musterd"), "--config", each.config, "--print-admin-pem"]).stdout.encode()
        for each in (daemon, foreign)
    )

    def dial(*pems):
        return grpc.secure_channel(daemon.admin, grpc.ssl_channel_credentials(*pems), OPTIONS)

    with dial(ours, ours, ours) as channel:
        assert list(stub(pool, channel).ListJobs().jobs) == []
    plain = grpc.insecure_channel(daemon.admin, OPTIONS[:1])
    for channel in dial(ours, theirs, theirs), dial(ours), plain:
        with channel:
            assert code_of(stub(pool, channel).ListJobs) == grpc.StatusCode.UNAVAILABLE


def test_a_daemon_asks_its_peers(node, muster, new_job, monkeypatch):
    # gRPC's client hands work between threads in ways that ThreadSanitizer cannot see.
    monkeypatch.setenv("TSAN_OPTIONS", "report_bugs=0")
    head, foreign = node("a"), node("b")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silent = f"127.0.0.1:{mute.getsockname()[1]}"
        login = node("a", [head.admin, foreign.admin, silent])
        rank = hosted(new_job, head, "train", 2, MUSTER_TOKEN="secret").start(0, "init")
        hosted(new_job, foreign, "hidden", 2).start(0, "init")
        await_report(muster, foreign, "hidden", joined=1)
        await_report(muster, login, "train", joined=1)
    env = {"MUSTER_DAEMON": login.socket}
    wait_until(lambda: "train" in muster("jobs", env=env).stdout)
    assert why(muster, login, "hidden") is None
    assert muster("abort", "train", env=env).returncode == 0
    assert rank.result("init").report["findings"][0]["cause"] == "aborted"
