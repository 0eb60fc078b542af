"""The history of real sandboxes. tests/unit/test_history.c has its limits and its pages."""

import base64
import json
import time

import pytest
from containers import Layout, busybox
from harness import eventually, kill_daemon

MARKUP = "<b>\x1b[31m"


def history(ramet, sandbox, *options):
    return json.loads(ramet("--json", "history", sandbox, *options))


def last(ramet, sandbox, kind="command"):
    return history(ramet, sandbox, "--kind", kind, "--last", "1")[0]


def stored(ramet):
    return b"".join(path.read_bytes() for path in ramet.home.glob("history.db*"))


def test_a_child_continues_the_history_of_a_parent_that_has_ended(ramet, folder):
    parent = ramet("create", "--name", "trunk", "--label", f"run={MARKUP}")
    script = f"seq 9999; echo '{MARKUP}' >&2; exit 3"
    ramet.fails("exec", parent, "--user", "root", "--", "sh", "-c", script, status=3)
    ramet.fails("exec", parent, "--", "missing", status=127)
    ramet.http("POST", "/files?path=/tmp/a", b"12345", ramet.access(parent))
    ramet.files(parent, "Move", source="/tmp/none", destination="/tmp/b")
    waits = "until [ -e /tmp/go ]; do sleep 0.05; done; cat /tmp/go; exit $(cat /tmp/go)"
    pid = ramet("exec", parent, "-d", "--", "sh", "-c", waits)
    [child] = ramet.fork(parent)
    for sandbox, status in ((parent, 4), (child, 5)):
        ramet.sh(sandbox, f"echo {status} >/tmp/new; mv /tmp/new /tmp/go")
        ramet.fails("wait", sandbox, pid, status=status)
    ramet("exec", child, "-d", "--", "sleep", "999")
    ramet("rm", parent, child)

    own, steps = history(ramet, "trunk"), history(ramet, child[:8])
    assert [step["step"] for step in steps] == list(range(1, 13))
    assert [(step["sandbox"], step["kind"]) for step in steps] == [
        *(
            (parent, kind)
            for kind in ["start", "command", "command", "file", "file", "command", "fork"]
        ),
        *((child, kind) for kind in ["start", "command", "command", "command", "end"]),
    ]
    first, missing, write, move, inherited = steps[1:6]
    assert (first["argv"], first["user"], first["exit_code"]) == (["sh", "-c", script], "root", 3)
    whole = "".join(f"{number}\n" for number in range(1, 10000))
    assert (first["stdout"], first["stdout_bytes"]) == (whole[-2048:], len(whole))
    assert first["stderr"] == f"{MARKUP}\n" and first["ended_at"] >= first["time"]
    assert missing["state"] == "failed" and "missing" in missing["error"]
    assert (write["operation"], write["path"], write["bytes"]) == ("write", "/tmp/a", 5)
    assert move["destination"] == "/tmp/b" and move["error"] and not write["error"]

    # The command that ran during the fork has ended twice, and neither history has the other end.
    assert (own[5]["exit_code"], own[5]["stdout"]) == (4, "4\n")
    assert inherited["state"] == "continued" and "exit_code" not in inherited
    assert (steps[8]["continues"], steps[8]["exit_code"], steps[8]["stdout"]) == (6, 5, "5\n")
    assert (steps[10]["state"], steps[11]["reason"]) == ("interrupted", "it was removed")
    assert steps[11]["cost"]["cpu_seconds"] > 0

    export = ramet.http("GET", f"/ramet/v1/sandboxes/{child}/history/export")[1].decode()
    for lines in (export, ramet("history", child, "--jsonl")):
        assert [json.loads(line) for line in lines.splitlines()] == steps
    text = ramet("history", child, "--output")
    assert "exit 3" in text and "out| 9999" in text and "<b>" in text and "\x1b" not in text
    assert "no kind of step" in ramet.fails("history", child, "--kind", "commands")

    label = ("--label", f"run={MARKUP}")
    _, above, below = ramet("ls", "-a", "--tree", "--show-labels", *label).splitlines()
    assert above.startswith(parent) and below.startswith(f"└─ {child}")
    assert "it was removed" in below and "run=" in below and "\x1b" not in below
    assert ramet("ls", "-q", *label) == ""


@pytest.mark.long
def test_a_sandbox_starts_at_the_nearest_checkpoint_before_a_step(ramet):
    sandbox = ramet(
        "create",
    )
    ramet.sh(sandbox, "echo 2 >state")
    ramet("snapshot", "create", sandbox, "third")
    ramet.sh(sandbox, "echo 4 >state")
    ramet.sh(sandbox, "echo 5 >state")
    assert "no checkpoint up to step 2" in ramet.fails("create", "--at", f"{sandbox}:2")
    assert "is number 5" in ramet.fails("create", "--at", f"{sandbox}:6")
    ramet("rollback", sandbox, "third")
    ramet("snapshot", "create", sandbox, "seventh", "--disk-only")
    ramet("snapshot", "rm", "seventh")
    ramet("rm", sandbox)

    refusal = ramet.fails("create", "--at", f"{sandbox}:8")
    assert "'seventh' of step 7, which has been removed" in refusal and "step 6 still" in refusal
    again = ramet.run("run", "--at", f"{sandbox}:5", "--name", "again", "--", "cat", "state")
    assert again.stdout == b"2\n"
    assert "step 4 lies between" in again.stderr and "echo 4 >state" in again.stderr
    kinds = [step["kind"] for step in history(ramet, "again")]
    assert kinds == ["start", "command", "snapshot", "start", "command", "end"]

    nodes = {node["name"] or node["id"]: node for node in ramet.json("ls", "-a", "--tree")}
    assert nodes["again"]["parent"] == nodes["third"]["id"]
    for name, state, step in (("third", "stored", 3), ("seventh", "removed", 7)):
        assert (nodes[name]["parent"], nodes[name]["parent_step"]) == (sandbox, step)
        assert nodes[name]["state"] == state
    other = {"templateID": "third", "ramet": {"manifest": "0" * 64}}
    assert ramet.http("POST", "/sandboxes", other | {"allow_internet_access": False})[0] == 409


@pytest.mark.long
def test_the_history_has_no_variable_input_or_credential(new_home):
    """The control is each value in another form, which the same commands do leave in the files."""
    issue = 'issue = sh -c "echo credential-of-$RAMET_SANDBOX_ID"'
    ramet = new_home().configure(f"[credential api]\n{issue}\n")
    values = {"OWN": "value-of-the-sandbox", "ONCE": "value-of-a-command", "PIN": "91"}
    values["PEM"] = "first-line-of-a-key\nsecond-line-of-a-key"
    given = [f"--env={name}={values[name]}" for name in ("OWN", "PIN", "PEM")]
    parent = ramet("create", "--credential", "api", *given)
    ramet.sh(
        parent, "echo $ONCE >once; cp /run/ramet/credentials/api old", f"-eONCE={values['ONCE']}"
    )
    [sandbox] = ramet.fork(parent)
    token = ramet.token(sandbox)
    secrets = [*values["PEM"].split(), values["OWN"], values["ONCE"], "PIN=91", token]
    secrets += ["piped-input", "typed-input", "contents-of-a-file", "unknown-to-ramet"]

    def shown(*arguments, **options):
        assert ramet("exec", sandbox, *arguments, **options)
        return last(ramet, sandbox)

    output = shown("--shell", "env; cat once old /run/ramet/credentials/api")["stdout"]
    assert "OWN=${OWN}\n" in output and output.endswith("${ONCE}\n" + "${credential:api}\n" * 2)
    url = "http://me:unknown-to-ramet@host/files?signature=unknown-to-ramet"
    argv = shown("--", "echo", values["OWN"], token, url, "API_KEY=unknown-to-ramet")["argv"]
    assert argv[:3] == ["echo", "${OWN}", "${token}"]
    cut = shown("--shell", "printf %s $OWN; printf %2040s")["stdout"]
    assert cut == "${OWN}" + " " * 2040
    assert "input" in shown("-i", "--", "cat", input=b"piped-input")["withheld"]
    start = {"process": {"cmd": "head", "args": ["-1"]}, "pty": {}}
    with ramet.stream(sandbox, "Start", start) as messages:
        typed = {"pty": base64.b64encode(b"typed-input\n").decode()}
        ramet.rpc(
            sandbox, "SendInput", {"process": next(messages)["event"]["start"], "input": typed}
        )
        assert "end" in list(messages)[-2]["event"]
    assert last(ramet, sandbox)["stdout_bytes"] == 2 * len("typed-input\r\n")
    path = f"/files?path=/tmp/{values['OWN']}"
    assert ramet.http("POST", path, b"contents-of-a-file", ramet.access(sandbox))[0] == 200
    assert ramet.http("GET", path, headers=ramet.access(sandbox))[1] == b"contents-of-a-file"
    shown("--shell", "{ echo $OWN; cat once /run/ramet/credentials/api; } | tr a-z A-Z")

    # A later daemon cannot know a credential that needs no revocation.
    ramet("shutdown")
    assert "earlier daemon" in shown("--", "cat", "/run/ramet/credentials/api")["withheld"]
    files = stored(ramet)
    assert [secret for secret in [*secrets, "credential-of-"] if secret.encode() in files] == []
    for control in (values["OWN"], values["ONCE"], "credential-of-"):
        assert control.upper().encode() in files


@pytest.mark.long
def test_history_and_events_outlast_the_daemon_unless_history_is_off(new_home):
    ramet = new_home()
    one, two = ramet.new_key("one"), ramet.new_key("two")
    sandbox = one("create", "--name", "web", "--label", "a=b")
    one("exec", sandbox, "-d", "--shell", "sleep 1; echo unseen; exit 7")
    script = "until [ -e go ]; do sleep 0.1; done; echo $SECRET"
    one("exec", sandbox, "-d", "-e", "SECRET=given-to-one-command", "--shell", script)
    [before] = map(json.loads, one("--json", "events", "--no-follow").splitlines())
    kill_daemon(ramet)
    time.sleep(1)

    # The new daemon learns the variable from the guest, while its command runs.
    eventually(lambda: history(one, "web")[1]["state"] == "exited", "the first command's end")
    one.sh(sandbox, "touch go")
    eventually(lambda: history(one, "web")[2]["state"] == "exited", "the second command's end")
    _, command, second, gap, adoption, _ = history(one, "web")
    assert (command["exit_code"], command["stdout"]) == (7, "unseen\n")
    assert second["stdout"] == "${SECRET}\n"
    assert "abruptly" in gap["reason"] and adoption["event"] == "sandbox.adopted"
    again, after = map(json.loads, one("--json", "events", "--no-follow").splitlines())
    assert again == before and before["labels"] == {"a": "b"}
    assert (after["seq"], after["type"]) == (2, "sandbox.adopted") and after["id"] != before["id"]

    def log():
        entries = one.http("GET", f"/v2/sandboxes/{sandbox}/logs")[1]["logs"]
        return [entry["message"] for entry in entries]

    assert f"command {command['pid']} exited with status 7" in log()

    # Another key's sandbox from a shared snapshot gets nothing of this history.
    ramet("snapshot", "create", sandbox, "for-all")
    ramet("key", "update", "two", "--share", "for-all")
    two("run", "--from", "for-all", "--name", "copy", "--", "true")
    assert [step["step"] for step in history(two, "copy")] == [1, 2, 3]
    assert sandbox not in two("--json", "ls", "-a", "--tree") + two("--json", "history", "copy")
    assert "not found" in two.fails("history", sandbox)
    assert "for-all" not in one("--json", "ls", "-a", "--tree") + one("--json", "history", "web")

    ramet("shutdown")
    ramet.configure("[history]\nenabled = false\n")
    one("exec", sandbox, "--", "echo", "while-it-was-off")
    assert log()[0] == "sandbox.created" and not any("command" in line for line in log())
    ramet("shutdown")
    ramet.configure("[history]\nkeep = 1s\n")
    assert "kept no history" in history(one, "web")[-2]["reason"]
    assert b"while-it-was-off" not in stored(ramet) and b"exit 7" in stored(ramet)

    one("rm", "web")
    eventually(lambda: two.run("history", "copy").returncode, "the history to expire")
    assert history(one, "web")[-1]["kind"] == "end"  # its snapshot needs it
    ramet("key", "update", "two", "--share", "")
    ramet("snapshot", "rm", "for-all")
    eventually(lambda: ramet("ls", "-aq") == "", "the last history to expire")


@pytest.mark.long
def test_egress_is_one_step_however_much_a_guest_tries(networked):
    ramet, sandbox = networked, networked("create", "--network", "none")
    tries = "for port in {1..80}; do (: </dev/tcp/192.0.2.1/$port) || true; done 2>/dev/null"
    ramet.sh(sandbox, tries)
    ramet.sh(sandbox, "(: </dev/tcp/192.0.2.1/1) || true")
    steps = history(ramet, sandbox)
    assert [step["kind"] for step in steps] == ["start", "command", "egress", "command", "egress"]
    assert len(steps[2]["entries"]) + steps[2]["unlisted"] == 80 > len(steps[2]["entries"])
    [entry] = steps[4]["entries"]
    assert (entry["port"], entry["outcome"], entry["count"]) == (1, "denied", 1)


@pytest.mark.long
def test_code_for_the_interpreter_is_a_step(new_home, folder):
    """The image's name makes its port the interpreter's, and any server there will do."""
    ramet = new_home()
    image = Layout(folder / "layout").add("image", busybox())
    ramet("image", "import", image, "--name", "code-interpreter-base")
    sandbox = ramet("create", "--from", "code-interpreter-base", "--memory", "128M")
    script = b"#!/bin/sh\nhead -c $CONTENT_LENGTH >/dev/null; printf 'HTTP/1.0 201 OK\\r\\n\\r\\n'"
    serve = "mkdir -p /w/cgi-bin; cd /w; cat >cgi-bin/new; chmod +x cgi-bin/new; httpd -p 49999"
    ramet("exec", sandbox, "-i", "--user", "root", "--", "sh", "-ec", serve, input=script)
    token = ramet.http("GET", f"/sandboxes/{sandbox}")[1]["trafficAccessToken"]
    port = ramet.access(sandbox) | {"e2b-sandbox-port": "49999", "e2b-traffic-access-token": token}
    cell = {"code": "print('given-value')", "language": "python", "env_vars": {"A": "given-value"}}
    cell["padding"] = " " * 200_000  # so that the body comes in several pieces
    assert ramet.http("POST", "/cgi-bin/new", cell, port)[0] == 201
    assert ramet.http("POST", "/execute", cell, port)[0] == 501  # httpd has no such script
    [step] = history(ramet, sandbox, "--kind", "code")
    assert (step["language"], step["code"]) == ("python", "print('${A}')")
