"""Harbor with the environment of the Python package."""

import os
import shlex
from contextlib import contextmanager

import pytest
from frameworks import TASKS
from harness import eventually
from unrenewable import SHARED

NATIVE = ("--env", "ramet.harbor:RametEnvironment")
THREE = ("--n-attempts", "3")


def write_task(folder, solution, settings=""):
    """A task on the base image, which needs no build. Every trial scores 1."""
    files = {
        "instruction.md": "Do it.",
        "task.toml": f'[environment]\ndocker_image = "base"\n{settings}',
        "solution/solve.sh": f"#!/bin/bash\n{solution}",
        "tests/test.sh": "#!/bin/sh\necho 1 >/logs/verifier/reward.txt",
    }
    for name, text in files.items():
        (folder / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "task" / name).write_text(text)
    (folder / "task/environment").mkdir()
    return folder / "task"


def set_up_with(command):
    """Settings by which the command runs once in each set-up."""
    return (
        f"[environment.healthcheck]\ncommand = '''test -e /tmp/up || {{ {command}; }} >/tmp/up'''"
    )


def distinct(folder, job, name):
    return len({path.read_text() for path in folder.glob(f"jobs/{job}/*/agent/{name}")})


@contextmanager
def configured(ramet, more):
    settings = (ramet.home / "config.ini").read_text()
    ramet("shutdown")
    ramet.configure(settings + more)("ls")
    try:
        yield
    finally:
        ramet("shutdown")
        ramet.configure(settings)("ls")


@pytest.mark.shard(1)
@pytest.mark.usefixtures("docker_home")
@pytest.mark.parametrize("task", ["dockerfile", "compose"])
def test_the_oracle_scores_1_and_the_idle_agent_0(native, task):
    assert native.harbor(TASKS / task, "oracle", *NATIVE, "--n-attempts", "2") == [1, 1]
    assert native.harbor(TASKS / task, "nop", *NATIVE) == [0]


def test_trials_share_one_set_up_and_wait_for_room(native, native_home, tmp_path):
    draw = "cat /proc/sys/kernel/random/uuid"
    solution = f"cp /tmp/up /logs/agent/set-up; {draw} >/logs/agent/own"
    task = write_task(tmp_path, solution, set_up_with(draw))
    with configured(native_home, "[limits]\nmax_sandboxes = 1\n"):
        assert native.harbor(task, "oracle", *NATIVE, *THREE) == [1] * 3
        assert native.harbor(task, "oracle", *NATIVE, *THREE, "--ek", "fork=false") == [1] * 3
    assert [distinct(tmp_path, "job0", name) for name in ("set-up", "own")] == [1, 3]
    assert distinct(tmp_path, "job1", "set-up") == 3


def test_a_task_that_is_unsafe_to_fork_is_set_up_for_each_trial(native, tmp_path):
    start = f"{{ {shlex.join(SHARED)} 2>&1 & }} | head -n1; hostname"
    task = write_task(tmp_path, "cp /tmp/up /logs/agent/set-up", set_up_with(start))
    assert native.harbor(task, "oracle", *NATIVE, *THREE) == [1] * 3
    assert distinct(tmp_path, "job0", "set-up") == 3


def test_a_task_reaches_neither_the_hosts_files_nor_its_ports(
    native, native_home, folder, tmp_path
):
    solution = """cd /logs/agent; echo fine >plain; ln -s plain inner
        ln -s /etc/passwd absolute; ln -s ../config.json relative; mkfifo pipe
        ln -s "$(printf %300s)" 0long; mkdir shut; ln -s /etc/passwd shut/link; chmod 111 shut"""
    settings = """network_mode = "no-network"
        [verifier]
        network_mode = "allowlist"
        allowed_hosts = ["127.0.0.1", "example.invalid"]"""
    task = write_task(tmp_path, solution, settings)
    assert native.harbor(task, "oracle", *NATIVE, "--no-delete") == [1]

    made = {"plain", "inner", "absolute", "relative", "pipe"}
    [logs] = tmp_path.glob("jobs/job0/*/agent")
    assert made & set(os.listdir(logs)) == {"plain", "inner"}
    [kept] = native_home.json("ls")
    assert kept["state"] == "paused"
    assert os.listdir(logs / "shut") == []
    assert "--allow=example.invalid --public-only" in (logs.parent / "trial.log").read_text()

    # Control: a plain copy brings them all.
    native_home("resume", kept["id"])
    native_home("cp", f"{kept['id']}:/logs/agent", folder)
    native_home("rm", kept["id"])
    (folder / "agent/shut").chmod(0o700)
    assert made <= set(os.listdir(folder / "agent"))


def test_a_job_that_is_killed_leaves_no_sandbox(native, native_home, tmp_path):
    task = write_task(tmp_path, "sleep 999")
    script = f"""harbor run --path {task} --agent oracle --yes {" ".join(NATIVE)} >/dev/null 2>&1 &
        until ramet ls | grep -q paused && ramet ls | grep -q running; do sleep 0.5; done
        kill -9 $!"""
    native("harbor", "/bin/sh", "-c", script)
    eventually(lambda: not native_home("ls", "-q"), "the job's sandboxes to go")
