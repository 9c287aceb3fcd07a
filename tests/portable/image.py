"""The Dockerfile, built by Buildah. A minimal Debian 12 stands in for the base image."""

from harness import BENCH, REPOSITORY, assert_bench_is_right

# The commands of config/kubernetes, with the DaemonSet's limits and the variables of a Job's pods.
PODS = f"""
    mkdir -p /run/muster /var/lib/muster
    mount -t tmpfs none /run/muster
    mount -t tmpfs none /var/lib/muster
    unshare --mount sh -ec '
        mount -o remount,bind,ro /
        exec setpriv --bounding-set=-all --inh-caps=-all musterd' 2>log &
    for try in $(seq 600); do [ -S /run/muster/musterd.sock.admin ] || sleep 0.1; done
    unset MUSTER_DAEMON
    export MUSTER_ROOT=127.0.0.1:29800 MUSTER_WORLD_SIZE=4 MUSTER_JOB=train MUSTER_TOKEN=secret
    rank="muster run -- {BENCH}"
    for index in 1 2 3; do JOB_COMPLETION_INDEX=$index $rank >/dev/null & done
    JOB_COMPLETION_INDEX=0 $rank
    for try in $(seq 600); do ls /var/lib/muster | grep -q report$ || sleep 0.1; done
    ls /var/lib/muster/*.report /usr/lib/*/libfabric.so.1 /usr/lib/*/libefa.so.1 >&2
"""


def test_the_image_runs_the_daemon_and_a_job(run, inside, cache, tmp_path):
    # Memory, since Buildah copies the whole tree for each layer.
    build = f"""
        mkdir {tmp_path}/storage
        mount -t tmpfs none {tmp_path}/storage
        b() {{ buildah --root {tmp_path}/storage/root --runroot {tmp_path}/storage/run "$@"; }}
        export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
        base=$(b from scratch)
        b add "$base" {cache}/bookworm /
        b commit "$base" base
        b build --pull-never --from localhost/base -o {tmp_path}/image -f Dockerfile dist
    """
    built = run(["unshare", "--mount", "sh", "-ec", build], cwd=REPOSITORY, timeout=280)
    assert built.returncode == 0
    assert_bench_is_right(inside(tmp_path / "image", PODS))
