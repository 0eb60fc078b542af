"""What a fork says about the processes that survive it, and when it is refused."""

import pytest
from harness import eventually
from unrenewable import SHARED, SUSPECTED, check_refusal

WAIT = "print('ready', flush=True); import time; time.sleep(999)"
COVERED = ("python3", "-c", f"import random, ssl; ssl.RAND_bytes(1); {WAIT}")
SEEDED = ("python3", "-c", f"import random; random.seed(42); {WAIT}")


def outcomes(entry):
    return {(one["outcome"], one["keys"]) for one in entry["generators"]}


def test_each_process_is_classed_with_a_reason_and_the_worst_comes_first(ramet, sandbox):
    covered = ramet.background(sandbox, *COVERED)
    unknown = ramet("exec", sandbox, "-d", "--", "sleep", "999")
    suspected = ramet.background(sandbox, *SUSPECTED)
    shared = ramet.background(sandbox, *SHARED)
    result = ramet.run("fork", sandbox, "-n", "2", "--allow-shared")
    [line] = [line for line in result.stderr.splitlines() if "risk" in line]
    assert f"python3 (pid {shared})" in line

    report = ramet.inspect(result.stdout.split()[0])["reseal"]["shared"]
    assert [(entry["risk"], str(entry["pid"])) for entry in report] == [
        ("cryptographic", shared),
        ("suspected", suspected),
        ("unknown", unknown),
        ("covered", covered),
    ]
    for entry in report[:2]:
        worst = entry["generators"][0]
        assert worst["generator"] in entry["what"]
        assert worst["reason"] in entry["what"]
    assert ("shared", True) in outcomes(report[0])
    assert ("suspected", True) in outcomes(report[1])
    assert outcomes(report[2]) == set()
    assert outcomes(report[3]) == {("renewed", True), ("renewed", False)}
    assert ramet.json("fork", sandbox, "--allow-shared")[0]["reseal"]["shared"] == report


def test_memory_with_a_shared_generator_of_keys_is_not_cloned(ramet, sandbox):
    pid = ramet.background(sandbox, *SHARED)
    refusal = ramet.fails("fork", sandbox, "-n", "2")
    check_refusal(refusal, pid)
    check_refusal(ramet.fails("snapshot", "create", sandbox, "refused"), pid)
    for route in ("fork", "snapshots"):
        status, body, _ = ramet.http("POST", f"/sandboxes/{sandbox}/{route}", {})
        assert (status, body["error_code"]) == (409, "fork_unsafe")
        check_refusal(body["message"], pid)
    assert (ramet("ls", "-q"), ramet.json("snapshot", "ls")) == (sandbox, [])

    ramet("snapshot", "create", sandbox, "disk", "--disk-only")
    ramet("snapshot", "create", sandbox, "accepted", "--allow-shared")
    created = ramet.run("create", "--from", "accepted")
    assert f"cryptographic risk in python3 (pid {pid})" in created.stderr
    [entry] = ramet.inspect(created.stdout.strip())["reseal"]["shared"]
    assert entry["generators"][0]["generator"] in refusal

    ramet("kill", sandbox, pid)
    ramet.run("wait", sandbox, pid)
    ramet.fork(sandbox)


def test_a_pause_is_not_refused_but_a_snapshot_of_it_is(ramet, sandbox):
    pid = ramet.background(sandbox, *SHARED)
    ramet("pause", sandbox)
    check_refusal(ramet.fails("snapshot", "create", sandbox, "refused"), pid)
    ramet("snapshot", "create", sandbox, "disk", "--disk-only")
    ramet("snapshot", "create", sandbox, "accepted", "--allow-shared")
    ramet("resume", sandbox)
    check_refusal(ramet.fails("fork", sandbox), pid)


def test_strict_also_refuses_what_is_suspected(ramet, sandbox):
    ramet.background(sandbox, *COVERED)
    result = ramet.run("fork", sandbox, "--strict")
    assert (result.returncode, "pid" in result.stderr) == (0, False)

    pid = ramet.background(sandbox, *SUSPECTED)
    assert f"python3 (pid {pid})" in ramet.fails("fork", sandbox, "--strict")
    result = ramet.run("fork", sandbox)
    assert result.returncode == 0
    assert f"suspected generator of keys in python3 (pid {pid})" in result.stderr

    assert "either" in ramet.fails("fork", sandbox, "--strict", "--allow-shared", status=2)
    both = {"ramet": {"strict": True, "allow_shared": True}}
    assert ramet.http("POST", f"/sandboxes/{sandbox}/fork", both)[0] == 400


def test_without_runtime_hooks_all_is_shared_and_only_strict_refuses(ramet):
    parent = ramet("create", "--no-runtime-hooks")
    pid = ramet.background(parent, *COVERED)
    [entry] = ramet.json("fork", parent)[0]["reseal"]["shared"]
    assert entry["risk"] == "cryptographic"
    assert "renewed" not in {outcome for outcome, _ in outcomes(entry)}
    assert f"python3 (pid {pid})" in ramet.fails("fork", parent, "--strict")


@pytest.mark.long
def test_the_setting_allows_it_and_strict_overrides_the_setting(new_home):
    ramet = new_home().configure("[fork]\nallow_shared = true\n")
    parent = ramet("create")
    pid = ramet.background(parent, *SHARED)
    ramet.fork(parent)
    ramet("snapshot", "create", parent, "accepted")
    assert f"python3 (pid {pid})" in ramet.fails("fork", parent, "--strict")
    report = ramet.json("audit", "--sandbox", parent)
    assert (report["ok"], bool(report["strict_refusal"])) == (True, True)


def test_an_audit_of_a_sandbox_foretells_a_fork_and_changes_nothing(ramet, sandbox):
    hook = "/etc/ramet/hooks/$event.d/note"
    ramet.root(
        sandbox,
        f"""for event in before-capture after-resume; do
            printf '#!/bin/sh\\ntouch /tmp/hooked' | install -D /dev/stdin {hook}; done""",
    )
    state = "od -An /run/ramet/generation; ls /tmp"
    before = ramet.sh(sandbox, state)
    ramet.background(sandbox, *COVERED)
    ramet.background(sandbox, *SEEDED)
    table = ramet("audit", "--sandbox", sandbox)
    assert all(word in table for word in ("OpenSSL", "renewed", "kept", "PASS"))

    pid = ramet.background(sandbox, *SHARED)
    failed = ramet.run("audit", "--sandbox", sandbox)
    assert failed.returncode == 1
    check_refusal(failed.stdout.decode().splitlines()[-1], pid)
    report = ramet.json("audit", "--sandbox", sandbox)
    assert (report["ok"], report["sandbox"]) == (False, sandbox)
    assert (ramet.sh(sandbox, state), ramet("ls", "-q")) == (before, sandbox)

    assert report["refusal"] in ramet.fails("fork", sandbox)
    [child] = ramet.json("fork", sandbox, "--allow-shared")
    assert report["processes"] == child["reseal"]["shared"]

    assert "goes without" in ramet.fails("audit", "--sandbox", sandbox, "-n", "2", status=2)
    ramet("pause", sandbox)
    assert "paused" in ramet.fails("audit", "--sandbox", sandbox)


@pytest.mark.long
def test_a_pause_at_the_end_of_its_time_is_not_refused(ramet):
    body = {"autoPause": True, "timeout": 600, "allow_internet_access": False}
    sandbox = ramet.http("POST", "/sandboxes", body)[1]["sandboxID"]
    ramet.background(sandbox, *SHARED)
    ramet("ttl", sandbox, "1s")
    eventually(lambda: ramet.inspect(sandbox)["state"] == "paused", "the pause")
