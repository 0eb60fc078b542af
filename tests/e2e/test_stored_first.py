"""A change is stored before it takes effect, so it happens wholly or not at all."""

import time
from contextlib import suppress

import pytest
from harness import NO_POOL, add_hook, eventually, failing_catalog, fill_disk, on_small_disk

MIB = 1 << 20


def settings(ramet, sandbox):
    found = ramet.http("GET", f"/sandboxes/{sandbox}")[1]
    own = found["ramet"]
    return own["state"], own["network"], own["expires_at"], found["pausedRetentionSeconds"]


@pytest.mark.long
def test_a_change_that_cannot_be_stored_has_no_effect(new_home):
    ramet = new_home().configure(NO_POOL)
    running, paused = ramet("create"), ramet("create")
    ramet("pause", paused)
    before = [settings(ramet, one) for one in (running, paused)]
    with failing_catalog(ramet):
        for sandbox in (running, paused):
            assert "catalog.db" in ramet.fails("ttl", sandbox, "1s")
            assert "catalog.db" in ramet.fails("network", sandbox, "--allow", "example.invalid")
            retention = {"pausedRetentionSeconds": 1}
            assert ramet.http("PUT", f"/sandboxes/{sandbox}/paused-retention", retention)[0] == 500
        assert "it runs on" in ramet.fails("pause", running)
        assert "stays paused" in ramet.fails("resume", paused)
        assert "catalog.db" in ramet.fails("rm", paused)
    for _ in ("this daemon", "the next"):
        assert ramet.sh(running, "hostname") == running
        assert [settings(ramet, one) for one in (running, paused)] == before
        ramet("shutdown")


@pytest.mark.long
def test_on_a_full_disk_a_change_is_whole_and_a_removal_works(new_home):
    with on_small_disk(new_home().configure(NO_POOL), 700 * MIB) as ramet:
        sandbox = ramet("create")
        fill_disk(ramet)
        for number in range(3):
            host = f"h{number}.invalid"
            status = ramet.run("network", sandbox, "--allow", host).returncode
            assert (host in ramet.inspect(sandbox)["network"]["allow"]) == (status == 0)
        ramet("rm", sandbox)
        assert ramet("ls", "-q") == ""


@pytest.mark.long
def test_a_resume_is_recorded_before_its_workload_runs(new_home):
    ramet = new_home().configure(NO_POOL)
    sandbox = ramet("create")
    ticker = "echo ready; while :; do echo '<0>workload-tick' >/dev/kmsg; sleep 0.05; done"
    ramet.background(sandbox, "bash", "-c", ticker, user="root")
    ramet("pause", sandbox)
    console = ramet.home / "sandboxes" / sandbox / "console.log"
    # The delay gives a workload that has been thawed the time to show it.
    with failing_catalog(ramet, "delay_enter=2s:error=EIO"):
        with ramet.start("resume", sandbox) as resume:
            while resume.poll() is None:
                with suppress(FileNotFoundError):
                    assert "workload-tick" not in console.read_text()
                time.sleep(0.05)
        assert resume.returncode == 1
    assert ramet.inspect(sandbox)["state"] == "paused"
    ramet("resume", sandbox)
    eventually(lambda: "workload-tick" in console.read_text(), "a tick")


def test_a_refused_fork_tells_of_no_children(ramet, sandbox):
    add_hook(ramet, sandbox, "before-capture", "exit 1")
    log = ramet.home / "daemon.log"
    ramet.fails("fork", sandbox, "-n", "3")
    assert f"parent={sandbox}" not in log.read_text()

    ramet.root(sandbox, "rm -r /etc/ramet/hooks")
    ramet("rm", *ramet.fork(sandbox))
    assert log.read_text().count(f"parent={sandbox}") == 2
