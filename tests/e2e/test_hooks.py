"""The guest's own hooks."""

import json

import pytest
from harness import add_hook


def test_hooks_run_in_order_after_the_reseed_and_before_the_thaw(ramet, sandbox):
    draw = "$(cat /proc/sys/kernel/random/uuid)"
    add_hook(ramet, sandbox, "before-capture", "echo before >/run/events")
    add_hook(ramet, sandbox, "after-resume", "sleep 0.5; echo resumed >>/run/events")
    add_hook(ramet, sandbox, "after-fork", f"sleep 0.5; echo {draw} >>/run/events", "10")
    add_hook(ramet, sandbox, "after-fork", "cat /run/ramet/identity.json >>/run/events", "20")
    add_hook(ramet, sandbox, "after-fork", "exit 1", "30", mode="644")
    pid = ramet.read_at_thaw(sandbox, "/run/events")
    result = ramet.run("fork", sandbox, "-n", "2")
    assert "after-fork.d/30 is not an executable file" in result.stderr

    assert ramet("wait", sandbox, pid).split() == ["ready", "before", "resumed"]
    draws = set()
    for child in result.stdout.decode().split():
        _, before, draw, identity = ramet("wait", child, pid).split("\n")
        assert (before, json.loads(identity)["id"]) == ("before", child)
        draws.add(draw)
    assert len(draws) == 2


def test_a_failed_hook_destroys_a_child_and_a_failed_capture_leaves_the_parent(ramet, sandbox):
    second = "grep -q '\"index\":1' /run/ramet/identity.json"
    add_hook(ramet, sandbox, "after-fork", f"if {second}; then echo no luck; exit 3; fi")
    good, bad = ramet.json("fork", sandbox, "-n", "2")
    assert "after-fork.d/hook exited with status 3: no luck" in bad["error"]["message"]
    assert ramet.sh(good["id"], "hostname") == good["id"]
    [failed] = [one for one in ramet.json("ls") if one["state"] != "running"]
    assert (failed["state"], failed["vmm_pid"]) == ("failed", None)

    add_hook(ramet, sandbox, "before-capture", "printf 'busy\\033[2J'; exit 1")
    add_hook(ramet, sandbox, "after-resume", "touch /run/undone")
    error = ramet.json("fork", sandbox)["error"]
    assert (error["code"], "busy" in error["message"]) == ("hook_failed", True)
    assert "\033" not in ramet.fails("snapshot", "create", sandbox, "never")
    assert ramet.sh(sandbox, "ls /run/undone") == "/run/undone"
    assert len(ramet.json("ls")) == 3


@pytest.mark.long
def test_a_hook_that_overruns_leaves_a_paused_sandbox_paused(new_home):
    ramet = new_home().configure("[limits]\nhook_timeout = 2s\n")
    sandbox = ramet("create")
    add_hook(ramet, sandbox, "after-resume", "sleep 4; touch /run/resumed")
    assert "runs on" in ramet.run("fork", sandbox).stderr
    ramet("pause", sandbox)
    assert "after-resume.d/hook had not ended" in ramet.fails("resume", sandbox)
    assert ramet.inspect(sandbox)["state"] == "paused"

    ramet("shutdown")
    ramet.configure("")
    ramet("resume", sandbox)
    assert ramet.sh(sandbox, "ls /run/resumed") == "/run/resumed"
