"""What a fork says about the processes that survive it, and --strict."""

WAIT = "print('ready', flush=True); import time; time.sleep(999)"
UNHOOKED = ("env", "-i", "python3", "-c", f"import ssl; {WAIT}")


def test_each_process_is_classed_with_a_reason_and_the_worst_comes_first(ramet, sandbox):
    expected = {
        "cryptographic": ramet.background(sandbox, *UNHOOKED),
        "repeats": ramet.background(sandbox, "perl", "-e", "$|=1; print 'ready'; sleep"),
        "unknown": ramet("exec", sandbox, "-d", "--", "sleep", "999"),
        "covered": ramet.background(sandbox, "python3", "-c", f"import ssl; {WAIT}"),
    }
    result = ramet.run("fork", sandbox, "-n", "2")
    [line] = [line for line in result.stderr.splitlines() if "risk" in line]
    assert f"python3 (pid {expected['cryptographic']})" in line

    shared = ramet.inspect(result.stdout.split()[0])["reseal"]["shared"]
    assert [(entry["risk"], str(entry["pid"])) for entry in shared] == list(expected.items())
    for entry, word in zip(shared, ("OpenSSL", "Perl", "memory", "renewed"), strict=True):
        assert word in entry["what"]
    assert ramet.json("fork", sandbox)[0]["reseal"]["shared"] == shared


def test_the_hooks_variables_alone_do_not_make_a_process_covered(ramet, sandbox):
    ramet.background(sandbox, "python3", "-S", "-c", WAIT)
    [entry] = ramet.json("fork", sandbox)[0]["reseal"]["shared"]
    assert entry["risk"] == "repeats"


def test_strict_refuses_names_the_process_and_leaves_the_parent_running(ramet, sandbox):
    pid = ramet.background(sandbox, *UNHOOKED)
    assert f"python3 (pid {pid})" in ramet.fails("fork", sandbox, "--strict", "-n", "2")
    status, body, _ = ramet.http("POST", f"/sandboxes/{sandbox}/fork", {"ramet": {"strict": True}})
    assert (status, body["error_code"]) == (409, "fork_unsafe")
    assert ramet("ls", "-q") == sandbox

    ramet("kill", sandbox, pid)
    ramet.run("wait", sandbox, pid)
    ramet.background(sandbox, "python3", "-c", f"import ssl; {WAIT}")
    result = ramet.run("fork", sandbox, "--strict")
    assert result.returncode == 0
    assert "risk" not in result.stderr
