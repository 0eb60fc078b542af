"""Signing in to the web console, without a browser. tests/clients/test_console.py has one."""

import http.client
import json
import os
import pty
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from harness import eventually, give_to_user, serving

SESSION = "/ramet/v1/ui/session"

# In place of a browser. It notes its arguments and its environment, and where it is sent.
XDG_OPEN = """#!/bin/sh
cd "${0%/*}"
{ echo "$@"; env; } >seen
while [ ! -e go ]; do sleep 0.05; done
curl -so /dev/null --noproxy '*' -w '%{redirect_url}' "$1" >partial && mv partial redirected
"""


@pytest.fixture
def home(new_home):
    return new_home(empty=True)


def ask(url, method, path, secret, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, None, {"x-api-key": secret} | headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


def sign_in(link):
    status, session = ask(link, "POST", SESSION, urlsplit(link).fragment)
    assert status == 201, session
    return session["token"]


def status_with(link, secret, **headers):
    return ask(link, "GET", "/v2/sandboxes", secret, **headers)[0]


def test_a_session_outlasts_the_daemon_and_ends_with_its_streams(home):
    link = home("ui")
    invitation = urlsplit(link).fragment
    assert status_with(link, invitation) == 401
    token = sign_in(link)
    assert ask(link, "POST", SESSION, invitation)[0] == 401
    assert ask(link, "POST", SESSION, token)[0] == 400
    assert ask(link, "POST", "/ramet/v1/ui/links", token)[0] == 403
    assert status_with(link, token[:-1]) == status_with(link, token, Host="rebound.test") == 401
    assert home.http("GET", "/v2/sandboxes", None, {"x-api-key": token})[0] == 401

    home("shutdown")
    assert token[-64:].encode() not in (home.home / "catalog.db").read_bytes()
    with serving(home, "127.0.0.1:0") as other:
        assert status_with(link, token) == 200
        assert status_with(other, token, Host=urlsplit(link).netloc) == 401

        with closing(http.client.HTTPConnection(urlsplit(link).netloc, timeout=60)) as follower:
            follower.request("GET", "/ramet/v1/events", None, {"x-api-key": token})
            events = follower.getresponse()
            assert (events.status, ask(link, "DELETE", SESSION, token)[0]) == (200, 204)
            with pytest.raises(http.client.IncompleteRead):
                events.read()
        assert status_with(link, token) == 401


def test_a_session_has_its_keys_rights_and_ends_with_its_key_or_its_time(home):
    alice = home.new_key("alice")
    link, unused = home("ui"), home("ui")
    hers, admins = sign_in(alice("ui")), sign_in(link)
    assert [ask(link, "GET", "/ramet/v1/df", token)[0] for token in (hers, admins)] == [403, 200]
    home("key", "rm", "alice")
    home.new_key("alice")
    assert [status_with(link, token) for token in (hers, admins)] == [401, 200]

    def after(milliseconds):
        home("shutdown")
        with closing(sqlite3.connect(home.home / "catalog.db")) as catalog, catalog:
            catalog.execute("UPDATE ui_sessions SET expires_ms = expires_ms - ?", [milliseconds])
        home("ls")

    after(5 * 60_000)
    assert ask(link, "POST", SESSION, urlsplit(unused).fragment)[0] == 401
    assert status_with(link, admins) == 200
    after(24 * 3600_000)
    assert status_with(link, admins) == 401

    admins = sign_in(home("ui"))
    for _ in range(70):
        assert home.http("POST", "/ramet/v1/ui/links")[0] == 201
    assert status_with(link, admins) == 200
    (home.home / "api-key").unlink()
    after(0)
    assert status_with(link, admins) == 401
    with closing(sqlite3.connect(home.home / "catalog.db")) as catalog:
        assert catalog.execute("SELECT count(*) FROM ui_sessions").fetchone() == (64,)


def test_the_link_reaches_the_browser_through_no_command_line(home, folder):
    (folder / "xdg-open").write_text(XDG_OPEN)
    (folder / "xdg-open").chmod(0o755)
    give_to_user(folder)
    alice = home.new_key("alice")
    desktop = {"PATH": f"{folder}:/usr/bin:/bin", "DISPLAY": ":9"}
    alice.env.pop("SSH_CONNECTION", None)
    screen, terminal = pty.openpty()

    with open(screen) as printed, alice.start("ui", env=desktop, stdout=terminal) as command:
        os.close(terminal)
        link = printed.readline().strip()
        seen = eventually(lambda: text_of(folder / "seen"), "xdg-open")
        assert urlsplit(link).fragment not in seen and alice.env["RAMET_API_KEY"] not in seen

        as_root = [] if os.geteuid() == 0 else ["unshare", "--map-auto", "--map-root-user"]
        curl = ["curl", "-si", "--noproxy", "*", seen.split()[0]]
        stranger = subprocess.run([*as_root, "setpriv", "--reuid=1", *curl], capture_output=True)
        assert (stranger.returncode, stranger.stdout) == (52, b"")  # an empty reply
        (folder / "go").touch()
        assert b"opened in your browser" in command.communicate()[1]
    assert eventually(lambda: text_of(folder / "redirected"), "the redirect") == link


def text_of(path):
    return path.read_text() if path.exists() else ""


def test_the_unix_socket_refuses_a_damaged_key(home):
    key = home.new_key("alice").env["RAMET_API_KEY"]
    for damaged in (key[:-1], key[:68], f'"{key}"', key.upper(), "e2b_", "$KEY"):
        assert "wrong" in home.fails("df", env={"RAMET_API_KEY": damaged})
    for headers in ({"x-api-key": ""}, {"authorization": f"Bearer {key[:-1]}"}):
        assert home.http("GET", "/ramet/v1/df", None, headers)[0] == 401

    file = home.home / "api-key"
    own = file.read_text().strip()
    for right in ("", own, home.http("PUT", "/ramet/v1/loopback")[1]["api_key"]):
        home("df", env={"RAMET_API_KEY": right})

    # Only a daemon's start replaces a removed key, since a cluster's node must take the cluster's.
    file.unlink()
    assert "wrong" in home.fails("df", env={"RAMET_API_KEY": "e2b_"}) and not file.exists()
