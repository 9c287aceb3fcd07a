"""The README's commands, read from it and run as a user types them."""

import os
import re
import shlex

import pytest

from harness import PREFIX, REPOSITORY

README = (REPOSITORY / "README.md").read_text()
BLOCKS = re.findall(r"^```sh\n(.*?)^```", README, re.MULTILINE | re.DOTALL)
INLINE = re.findall(r"`([^`]+)`", re.sub(r"(?ms)^```.*?^```", "", README))
LINES = [re.sub(r"\s+#.*", "", line) for block in BLOCKS for line in block.splitlines()]
DEV_COMMANDS = sorted({line for line in LINES + INLINE if line.startswith("./dev ")})

# Prints each command that fails. test_wheel.py runs the real `pip install .`, and here the package
# only looks installed. A loaded machine may need longer than the README sleeps.
PRELUDE = """
trap 'echo "exit $?: $BASH_COMMAND"' ERR
pip() { [ "$*" = "install ." ]; }
sleep() { until muster why --json 2>&1 | grep -q '"stuck".*mismatch'; do command sleep 1; done; }
"""


def without_numbers(text):
    """Times, counts and torchrun's random id differ from run to run."""
    return re.sub(r"[\da-f-]{36}|\d[\d.ms]*", "#", text)


@pytest.fixture
def shell(spawn, network, python, package, tmp_path):
    """shell(script) starts bash on the simulated host n1, in what looks like a clone."""
    host = network.add_host()
    clone = tmp_path / "clone"
    clone.mkdir()
    (clone / "examples").symlink_to(REPOSITORY / "examples")
    env = package | {"PATH": f"{PREFIX}/bin:{python.parent}:/usr/bin:/bin"}
    return lambda script: spawn(["bash", "-c", script], host=host, env=env, cwd=clone)


@pytest.mark.parametrize(
    "block",
    [block for block in BLOCKS if not block.startswith("./dev ")],
    ids=lambda block: block.partition("\n")[0],
)
def test_a_block_runs_and_prints_the_text_that_follows_it(shell, block):
    session = shell(f"{PRELUDE}{block}wait")
    assert session.wait(240) == 0
    # `why` exits 1 for a job in trouble.
    assert re.findall(r"(?m)^exit (?!1: muster why).*", session.stdout) == []
    shown = re.match(r"```\s+```text\n(.*?)^```", README.partition(block)[2], re.M | re.S)
    for line in shown[1].splitlines() if shown else []:
        assert without_numbers(line) in without_numbers(session.stdout)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("command", DEV_COMMANDS)
def test_dev(run, python, command):
    words = shlex.split(command)
    if words[1] == "demo":
        # As the user's shell would, this keeps the caller's PATH, cache and way of building.
        kept = ("PATH", "XDG_CACHE_HOME", "CI", "MUSTERBUILD_TOOLCHAIN")
        env = {name: os.environ.get(name) for name in kept}
        assert run(words, env=env, cwd=REPOSITORY, timeout=1100).returncode == 0
    else:  # The others run this test itself, or need a GPU.
        assert f"\n  {words[1]} " in run([REPOSITORY / "dev", "help"]).stdout


def test_commands_in_the_text_parse(muster):
    commands = [shlex.split(text)[1:] for text in INLINE if text.startswith("muster ")]
    assert commands
    for name, *words in commands:
        usage = muster(name, "--help").stdout
        assert f"muster {name} [OPTIONS]" in usage
        for flag in [word for word in words if re.match(r"--?\w", word)]:
            assert re.search(rf"[ ,]{flag}[ ,]", usage), f"muster {name} has no {flag}"


@pytest.mark.parametrize(
    ("advice", "command"),
    [
        ("MUSTER_OBSERVE=1", "{} torchrun --nproc-per-node 2 examples/train_ddp.py"),
        ("muster run --", "{} torchrun --nproc-per-node 2 examples/train_ddp.py"),
        ("muster run --", "{} python -c 'import torch; print(\"loss\")'"),
        ("muster run --roll-call --", "torchrun --nproc-per-node 2 --no-python {} echo loss"),
    ],
)
def test_what_the_table_says_to_add(shell, advice, command):
    assert advice in INLINE
    job = shell(command.format(advice))
    assert job.wait(240) == 0
    assert "loss" in job.stdout
