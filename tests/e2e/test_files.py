"""E2B's file calls, in the ways that its SDKs do not try."""

import base64
import gzip
import hashlib
import os
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest
from harness import Connection, eventually, peak_memory

MIB = 1 << 20
FORM = {"content-type": "multipart/form-data; boundary=BB"}


def form(*parts, end=b"--BB--\r\n"):
    head = '--BB\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\n'
    return b"".join(head.format(name).encode() + data + b"\r\n" for name, data in parts) + end


def put(ramet, sandbox, body, headers=None, **query):
    headers = ramet.access(sandbox) | (headers or {})
    return ramet.http("POST", f"/files?{urlencode(query)}", body, headers)[:2]


def get(ramet, sandbox, path, **headers):
    return ramet.http(
        "GET", f"/files?{urlencode({'path': path})}", None, ramet.access(sandbox) | headers
    )


def test_forms_gzip_and_ranges(ramet, sandbox):
    data = os.urandom(300_000) + b"\r\n--B"
    parts = [("e1", b""), ("e2", b""), ("d/é %22q%22 $(x)", data), ("~/../user/z", b"z")]
    status, written = put(
        ramet, sandbox, gzip.compress(form(*parts)), FORM | {"content-encoding": "gzip"}
    )
    assert status == 200, written
    names = ["e1", "e2", 'd/é "q" $(x)', "z"]
    assert [one["path"] for one in written] == [f"/home/user/{name}" for name in names]
    assert (
        ramet.sh(sandbox, "stat -c '%U %a %s' e2 z; stat -c %U d") == "user 644 0\nuser 644 1\nuser"
    )

    status, body, headers = get(ramet, sandbox, names[2])
    assert (body, headers["content-length"]) == (data, str(len(data)))
    assert headers["content-disposition"].startswith("attachment")
    for asked, wanted in (("10-19", data[10:20]), ("299999-", data[299999:]), ("-3", data[-3:])):
        assert get(ramet, sandbox, names[2], range=f"bytes={asked}")[:2] == (206, wanted)
    assert get(ramet, sandbox, "z", range="bytes=1-")[0] == 416
    assert get(ramet, sandbox, "/proc/sys/kernel/hostname")[1] == f"{sandbox}\n".encode()

    assert put(ramet, sandbox, b"lab", path="/proc/sys/kernel/domainname")[0] == 200
    assert get(ramet, sandbox, "/proc/sys/kernel/domainname")[1] == b"lab\n"

    members = gzip.compress(b"a" * 200_000) + gzip.compress(b"b")
    assert put(ramet, sandbox, members, {"content-encoding": "gzip"}, path="z")[0] == 200
    assert get(ramet, sandbox, "z")[1] == b"a" * 200_000 + b"b"


def test_a_bad_upload_is_refused_and_replaces_nothing(ramet, sandbox):
    ramet.sh(sandbox, "echo old >kept; chmod 750 kept; ln kept twin; mkdir folder")
    ramet.root(sandbox, "ln -s /dev/full /full")
    packed = {"content-encoding": "gzip"}
    long = os.urandom(400_000)
    cases = [
        (gzip.compress(long)[:-9], packed, {"path": "kept"}, 400, "ends early"),
        (b"plain text", packed, {"path": "kept"}, 400, "not proper gzip"),
        (form(("kept", long), end=b""), FORM, {}, 400, "ends early"),
        (form(("new", long), end=b""), FORM, {}, 400, "ends early"),
        (b"x", {"content-encoding": "br"}, {"path": "kept"}, 400, "content-encoding"),
        (b"x", {"x-metadata-a": "b" * 5000}, {"path": "kept"}, 400, "4096 bytes"),
        (b"x", {}, {}, 400, "query parameter path"),
        (b"x", {}, {"path": "folder"}, 400, "Is a directory"),
        (b"x", {}, {"path": "kept/below"}, 400, "Not a directory"),
        (b"x", {}, {"path": "kept", "username": "nobody-at-all"}, 401, "no user"),
        (long, {}, {"path": "/full"}, 507, "No space left"),
    ]
    for body, headers, query, expected, cause in cases:
        status, error = put(ramet, sandbox, body, headers, **query)
        assert (status, cause in error["message"]) == (expected, True), error

    with closing(Connection(ramet.home)) as connection:
        headers = ramet.access(sandbox) | {"content-length": str(2 * len(long))}
        connection.request("POST", "/files?path=kept", long, headers)
        eventually(lambda: ramet.sh(sandbox, "pgrep -cf ^write || :") == "1", "the upload to begin")
    eventually(lambda: ramet.sh(sandbox, "pgrep -cf ^write || :") == "0", "the upload to end")
    assert ramet.sh(sandbox, "cat kept; ls") == "old\nfolder\nkept\ntwin"

    # The control: a whole one does replace it, in place.
    assert put(ramet, sandbox, b"new", path="kept")[0] == 200
    assert ramet.sh(sandbox, "stat -c %a kept; cat twin") == "750\nnew"


def test_an_upload_of_several_files_is_whole_or_leaves_nothing(ramet):
    sandbox = ramet("create", "--disk", "64M")
    ramet.sh(sandbox, "echo old >kept; mkdir folder; ln -s target dangling")
    ramet.root(sandbox, "cd ~user; echo old >roots; head -c 1M /dev/zero >grows")
    look = "find . -mindepth 1 ! -name '.*' -printf '%p %u %s\\n' | sort; cat kept roots"
    before = ramet.sh(sandbox, look)
    # The filler is more than the daemon buffers, so the guest has begun each of these files.
    names = ("new/deep/a", "kept", "roots", "dangling", "twice", "twice")
    parts = [*((name, name.encode()) for name in names), ("filler", bytes(400_000))]
    free = int(ramet.sh(sandbox, "df -B1 --output=avail . | tail -1"))
    for body, expected, cause in (
        (form(*parts, ("last", b"x"), end=b""), 400, "ends early"),
        (form(*parts, ("", b"x")), 400, "each part a filename"),
        (form(*parts, ("folder", b"x")), 400, "Is a directory"),
        # This fits into the spool, and not into its file as well.
        (form(*parts, ("grows", bytes(free * 3 // 4))), 507, "No space left"),
    ):
        status, error = put(ramet, sandbox, body, FORM)
        assert (status, cause in error["message"]) == (expected, True), error
        assert ramet.sh(sandbox, look) == before, cause

    assert put(ramet, sandbox, form(*parts, ("twice", b"2")), FORM)[0] == 200
    whole = ramet.sh(sandbox, "cat new/deep/a kept roots target twice; stat -c ' %U' roots")
    assert whole == "new/deep/akeptrootsdangling2 user"


@pytest.mark.long
def test_an_upload_of_too_many_files_leaves_none(ramet, sandbox):
    parts = [(f"/dev/shm/many/{number}", b"x" * 50) for number in range(10_001)]
    status, error = put(ramet, sandbox, form(*parts), FORM)
    assert (status, error["message"]) == (400, "one upload may hold up to 10000 files")
    assert get(ramet, sandbox, parts[0][0])[0] == 404
    assert ramet.sh(sandbox, "ls /dev/shm") == ""
    status, error = put(ramet, sandbox, form(*parts[1:]), FORM | {"x-metadata-a": "x" * 3900})
    assert (status, "send fewer files" in error["message"]) == (400, True)
    assert ramet.sh(sandbox, "ls /dev/shm") == ""
    assert len(put(ramet, sandbox, form(*parts[1:]), FORM)[1]) == 10_000


def test_odd_entries_and_refusals(ramet, sandbox):
    ramet.sh(
        sandbox, "mkdir d; cd d; ln -s absent dangling; ln -s .. up; mkfifo pipe; touch $'\\xff'"
    )
    entries = ramet.files(sandbox, "ListDir", path="d", depth=9)[1]["entries"]
    assert [(one["name"], one["type"], one["permissions"]) for one in entries] == [
        ("dangling", "FILE_TYPE_SYMLINK", "Lrwxrwxrwx"),
        ("pipe", "FILE_TYPE_FILE", "prw-r--r--"),
        ("up", "FILE_TYPE_DIRECTORY", "Lrwxrwxrwx"),
        ("\ufffd", "FILE_TYPE_FILE", "-rw-r--r--"),
    ]
    for method, body, code in (
        ("Remove", {}, "invalid_argument"),
        ("Remove", {"path": "/home/.."}, "invalid_argument"),
        ("ListDir", {"path": "d/pipe"}, "invalid_argument"),
        ("Stat", {"path": "d/pipe/x"}, "not_found"),
        ("Stat", {"path": "x/" * 3000}, "invalid_argument"),
        ("MakeDir", {"path": "d"}, "already_exists"),
        ("GetWatcherEvents", {"watcherId": "w1"}, "not_found"),
    ):
        assert ramet.files(sandbox, method, **body)[1]["code"] == code, method
    assert ramet.files(sandbox, "Remove", path="d") == (200, {})
    assert ramet.sh(sandbox, "ls -d .bashrc; ls") == ".bashrc"


def test_a_signed_url_opens_one_path_of_one_sandbox(ramet, sandbox):
    ramet.sh(sandbox, "echo parent >a; echo secret >b")
    [child] = ramet.fork(sandbox)
    ramet.sh(child, "echo child >a")

    def signed(owner, path="a", operation="read", expiry=None, method="GET", **changes):
        text = f"{path}:{operation}::{ramet.token(owner)}" + (f":{expiry}" if expiry else "")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        query = {"path": path, "signature": f"v1_{digest}"}
        query |= {"signature_expiration": expiry} if expiry else {}
        return ramet.http(method, f"/files?{urlencode(query | changes)}", b"")[:2]

    soon = int(time.time()) + 600
    assert signed(sandbox) == signed(sandbox, expiry=soon) == (200, b"parent\n")
    assert signed(child) == (200, b"child\n")
    assert signed(sandbox, expiry=1) == (
        401,
        {"code": 401, "message": "signature is already expired"},
    )
    for forged in (
        signed(sandbox, method="POST"),
        signed(sandbox, username="root"),
        signed(sandbox, expiry=1, signature_expiration=soon),
        ramet.http("GET", "/files?path=b", None, {"e2b-sandbox-id": sandbox})[:2],
        ramet.http("GET", "/files?path=b", None, ramet.access(sandbox, ramet.token(child)))[:2],
    ):
        assert forged[0] == 401
    assert signed(sandbox, operation="write", method="POST")[0] == 200


def test_a_polled_watcher_outlives_a_pause_and_a_daemon(new_home):
    ramet = new_home()
    sandbox = ramet("create")
    ramet.sh(sandbox, "mkdir w")
    watcher = ramet.files(sandbox, "CreateWatcher", path="w", recursive=True)[1]

    def expect(*wanted):
        seen = []

        def poll():
            events = ramet.files(sandbox, "GetWatcherEvents", **watcher)[1]["events"]
            seen.extend(f"{one['type'][11:]} {one['name']}" for one in events)
            return len(seen) >= len(wanted)

        eventually(poll, f"the events {wanted}")
        assert seen == list(wanted)

    ramet.sh(sandbox, "mkdir w/a")
    expect("CREATE a")
    ramet.sh(sandbox, "mv w/a w/b")
    ramet("pause", sandbox)
    ramet("shutdown")
    ramet("resume", sandbox)
    expect("RENAME a", "CREATE b")
    ramet.sh(sandbox, "echo >w/b/f; chmod 600 w/b/f; rm w/b/f")
    expect("CREATE b/f", "WRITE b/f", "CHMOD b/f", "REMOVE b/f")
    assert ramet.files(sandbox, "RemoveWatcher", **watcher) == (200, {})
    assert ramet.files(sandbox, "GetWatcherEvents", **watcher)[0] == 404


@pytest.mark.shard(6)
def test_a_file_larger_than_the_guests_memory_goes_in_and_out(new_home):
    ramet = new_home()
    sandbox = ramet("create", "--memory", "128M")
    block = os.urandom(MIB)
    ramet.await_full_pool()
    ramet("gc")
    before = peak_memory(ramet.daemon_pid())
    assert put(ramet, sandbox, (block for _ in range(300)), path="big")[0] == 200
    with closing(Connection(ramet.home)) as connection:
        connection.request("GET", "/files?path=big", None, ramet.access(sandbox))
        response = connection.getresponse()
        assert sum(part == block for part in iter(lambda: response.read(MIB), b"")) == 300
    assert peak_memory(ramet.daemon_pid()) - before < 16 * MIB
