"""Each sandbox has its own credential, which a service on loopback issues, checks and revokes."""

import http.client
import secrets
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from harness import add_hook, cut_short, eventually, kill_daemon

FILE = "/run/ramet/credentials/api"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service = self.server
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        status, answer = 200, ""
        if self.path == "/issue" and not service.refuses(body.split(",")):
            answer = secrets.token_hex(16)
            service.valid[answer] = body.split(",")
            service.issued.append(answer)
        elif self.path == "/revoke" and not service.down:
            service.valid.pop(body, None)
        elif self.path != "/check" or body not in service.valid:
            status = 403
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.valid, self.issued, self.down = {}, [], False
        self.refuses = lambda _: False

    def accepts(self, credential):
        connection = http.client.HTTPConnection(*self.server_address)
        connection.request("POST", "/check", credential)
        return connection.getresponse().status == 200

    def settings(self, revoke=True):
        curl = f"curl -fsS --noproxy 127.0.0.1 127.0.0.1:{self.server_port}"
        holder = "$RAMET_SANDBOX_ID,$RAMET_SANDBOX_PARENT,$RAMET_SANDBOX_EPOCH"
        text = f"[credential api]\nissue = sh -c '{curl}/issue -d {holder}'\n"
        return text + f"revoke = {curl}/revoke --data-binary @-\n" * revoke


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def ramet(service, new_home):
    return new_home().configure(service.settings())


def held(ramet, sandbox):
    return ramet("exec", sandbox, "--", "cat", FILE)


def test_each_child_and_the_parent_get_their_own_and_the_old_one_is_revoked(ramet, service):
    parent = ramet("create", "--credential", "api")
    old = held(ramet, parent)
    assert service.accepts(old)
    pid = ramet.read_at_thaw(parent, FILE)
    children = ramet("fork", parent, "-n", "2", "--strict").split()
    assert not service.accepts(old)

    own = {one: ramet("wait", one, pid).split()[1] for one in (parent, *children)}
    assert all(map(service.accepts, own.values()))
    assert service.valid == {
        own[parent]: [parent, "", "1"],
        **{own[child]: [child, parent, "2"] for child in children},
    }

    shown = ramet("ls", "--json") + ramet("logs", parent) + (ramet.home / "daemon.log").read_text()
    shown += "".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in ramet.processes())
    assert "api" in ramet.inspect(parent)["credentials"]
    assert not [credential for credential in service.issued if credential in shown]

    ramet("rm", *children)
    assert list(service.valid) == [own[parent]]
    ramet("snapshot", "create", parent, "saved")
    assert not service.accepts(own[parent])
    assert ramet("run", "--from", "saved", "--", "ls", "/run/ramet").count("credentials") == 0
    ramet("pause", parent)
    assert service.valid == {}
    ramet("resume", parent)
    assert service.accepts(held(ramet, parent))


@pytest.mark.long
def test_a_rollback_revokes_the_credential_of_whichever_guest_ends(ramet, service):
    sandbox = ramet("create", "--credential", "api")
    add_hook(ramet, sandbox, "after-fork", "exit 1")
    ramet("snapshot", "create", sandbox, "bad-hook")
    ramet.root(sandbox, "rm -r /etc/ramet/hooks")
    ramet("snapshot", "create", sandbox, "good")
    only = {held(ramet, sandbox): [sandbox, "", "1"]}

    ramet.fails("rollback", sandbox, "bad-hook")
    assert service.valid == only
    assert service.issued[-1] not in only
    cut_short(ramet, "fsync", "sandboxes", "rollback", sandbox, "good")
    assert held(ramet, sandbox) in only
    eventually(lambda: service.valid == only, "the next daemon to revoke the new credential")

    ramet("rollback", sandbox, "good")
    assert service.valid == {held(ramet, sandbox): [sandbox, "", "2"]}


def test_control_without_a_revoke_command_the_old_one_works_and_is_reported(ramet, service):
    ramet.configure(service.settings(revoke=False))
    assert "no [credential typo]" in ramet.fails("create", "--credential", "typo")
    parent = ramet("create", "--credential", "api")
    old = held(ramet, parent)
    assert "credential api" in ramet.fails("fork", parent, "--strict")
    [child] = ramet.json("fork", parent)
    assert held(ramet, child["id"]) != old
    assert service.accepts(old)
    [entry] = child["reseal"]["shared"]
    assert (entry["command"], entry["risk"]) == ("credential api", "cryptographic")


def test_a_failed_issue_destroys_the_child_and_costs_the_parent_nothing(ramet, service):
    parent = ramet("create", "--credential", "api")
    service.refuses = lambda holder: holder[1] == parent
    [child] = ramet.json("fork", parent)
    assert "the issue command failed" in child["error"]["message"]
    assert "403" in child["error"]["message"]
    assert [one["vmm_pid"] for one in ramet.json("ls") if one["id"] != parent] == [None]

    before = held(ramet, parent)
    service.refuses = lambda holder: holder[0] == parent
    assert "runs on with the credentials that it had" in ramet.fails("fork", parent)
    assert list(service.valid) == [before] == [held(ramet, parent)]


def test_it_is_revoked_after_a_crash_and_again_if_revoking_failed(ramet, service):
    doomed, survivor = (ramet("create", "--credential", "api") for _ in range(2))
    kept, vmm = held(ramet, survivor), ramet.inspect(doomed)["vmm_pid"]
    kill_daemon(ramet)
    ramet.kill(vmm)
    assert len(service.valid) == 2
    ramet("ls")
    eventually(lambda: list(service.valid) == [kept], "the dead sandbox's to be revoked")

    service.down = True
    ramet("rm", survivor)
    kill_daemon(ramet)
    assert service.accepts(kept)
    service.down = False
    ramet("ls")
    eventually(lambda: not service.valid, "another attempt")


@pytest.mark.long
def test_it_is_revoked_although_the_catalog_fails(ramet, service):
    sandbox = ramet("create", "--credential", "api")
    assert service.valid
    catalog = sqlite3.connect(ramet.home / "catalog.db", isolation_level=None)
    with closing(catalog):
        catalog.execute("ALTER TABLE credentials RENAME TO hidden")
        ramet("rm", sandbox)
        catalog.execute("ALTER TABLE hidden RENAME TO credentials")
    assert "no such table" in (ramet.home / "daemon.log").read_text()
    assert not service.valid
