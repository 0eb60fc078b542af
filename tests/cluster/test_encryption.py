"""What the bucket gives away, and a change of the cluster key."""

import json
import secrets
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import packs
import pytest
from clusters import API_PORT, BUCKET
from harness import eventually, injecting, kill_daemon
from sealed import RECORDS, Key, expanded, reveals

SMALL = ("--memory", "256M", "--network=none", "--cpus", "1")
READ = "cat note /dev/shm/note"


def test_a_marker_from_a_guest_is_nowhere_in_the_bucket(nodes, site):
    a, b, _ = nodes
    marker = secrets.token_hex(16)
    before = site.stored("packs")
    sandbox = a.create("--env", f"MARKER={marker}")
    a.sh(sandbox, 'yes "$MARKER" | head -c 1M | tee note >/dev/shm/note')
    a("snapshot", "create", sandbox, "marked")
    manifest = a.manifest("marked")

    # The controls: the same search finds it in the node's own files, and inside zstd's frames.
    assert reveals(manifest.read_bytes(), marker.encode())
    twice = f"{marker}\n{marker}".encode()
    own = [path.read_bytes() for path in (a.home / "packs").iterdir()]
    assert any(twice in frame for pack in own for frame in expanded(pack))

    # A digest would confirm a guess at the contents.
    memory = json.loads(manifest.read_text())["memory"]
    digests = {path.name for folder in RECORDS for path in (a.home / folder).glob("*")}
    assert manifest.name in digests
    paths = [f"/packs/{name}" for name in site.stored("packs") - before]
    assert paths
    paths += [f"/{folder}/{name}" for folder in RECORDS for name in site.stored(folder)]
    assert not (digests | set(packs.places(a.home))) & {path.split("/")[2] for path in paths}
    for path in paths:
        stored = site.s3("GET", path)[1]
        assert not reveals(stored, marker.encode()), path
        assert not any(form in stored for form in (memory.encode(), bytes.fromhex(memory))), path
    assert b("run", "--from", "marked", "--node", "b", "--", "head", "-n1", "note") == marker


def peer_header(key):
    return f"ramet-link-key: {key.derive('link').hex()}"


def peer_status(node, key, path="/v2/sandboxes", body=None):
    url = f"https://{node.lab.address}:7071{path}"
    return node.site.curl("-k", "-H", peer_header(key), url, body=body)[0]


def peer_certificate(node):
    argv = [*node.site.hub.own, "openssl", "s_client", "-connect", f"{node.lab.address}:7071"]
    shown = subprocess.run(argv, input="", capture_output=True, text=True, check=False).stdout
    return shown.split("-----")[2]


def give_keys(node, *keys):
    (node.home / "cluster-key").write_text("".join(f"{key.secret}\r\n" for key in keys))


def test_a_new_key_shuts_out_the_old_one_despite_a_crash_and_a_node_that_is_down(nodes, site):
    a, b, c = nodes
    old, new = Key(site, site.key), Key(site, secrets.token_hex(32))
    paused = a.create("--name", "named")
    a.sh(paused, "echo disk >note; echo memory >/dev/shm/note")
    a("snapshot", "create", paused, "saved")
    running = a("fork", paused, "--node", "b")
    a("pause", paused)
    c("shutdown")
    api_key, certificate = (a.home / "api-key").read_text(), peer_certificate(b)
    revision = json.loads(site.etcdctl("get", "none", "-w", "json"))["header"]["revision"]
    history = ("get", "/ramet/default/cluster", f"--rev={revision}")

    # The controls.
    assert {"cluster", "snapshots/saved", "names/named"} < old.opened_in_etcd()
    assert old.opened_in_bucket() == set(RECORDS)
    assert (peer_status(b, old), peer_status(b, new)) == (200, 401)
    assert site.etcdctl(*history)

    assert "put a new key above it" in a.fails("node", "rekey")
    give_keys(a, new, old)
    assert "unchanged: node b: the new key is not in" in a.fails("node", "rekey")
    give_keys(b, new)
    maps = site.stored("maps")
    with ThreadPoolExecutor() as pool, injecting(a.daemon_pid(), "sendto", "delay_enter=30000"):
        cut_short = pool.submit(a.fails, "node", "rekey")
        eventually(lambda: site.stored("maps") - maps, "the first record to move")
        kill_daemon(a)
        cut_short.result()
    site.key = new.secret
    assert old.opened_in_bucket()
    assert b("run", "--from", "saved", "--node", "b", "--", "sh", "-c", READ) == "disk\nmemory"

    # The nodes finish it unasked.
    a("node", "ls")
    eventually(lambda: peer_status(b, old) == peer_status(a, old) == 401, "the change to end")
    assert (old.opened_in_etcd(), old.opened_in_bucket()) == (set(), set())
    assert new.opened_in_bucket() == set(RECORDS)
    assert peer_status(b, new) == 200
    assert peer_certificate(b) != certificate
    with pytest.raises(subprocess.CalledProcessError):
        site.etcdctl(*history)

    assert "put the key that the cluster uses now" in c.fails("ls")
    give_keys(c, new)
    (c.home / "api-key").unlink()
    c("gc", "--cache")
    assert (c.home / "api-key").read_text() == api_key
    assert old.derive("api").hex() not in api_key
    c("resume", paused, "--node", "c")
    for sandbox in (running, paused):
        assert b.sh(sandbox, READ) == "disk\nmemory"
    give_keys(a, old, new)
    assert "an earlier key" in a.fails("node", "rekey")
    give_keys(a, new)


def test_streams_and_moves_go_on_while_the_key_changes(nodes, site):
    a, b, c = nodes
    old, new = Key(site, site.key), Key(site, secrets.token_hex(32))
    moving = a.create()
    a.sh(moving, "echo disk >note; echo memory >/dev/shm/note")
    key = ("-H", "x-api-key: " + (b.home / "api-key").read_text().strip())
    done = threading.Event()

    def move():
        while not done.is_set():
            for node in (b, a):
                c("pause", moving)
                c("resume", moving, "--node", node.name)

    def ask():
        statuses = set()
        while not done.is_set():
            url = f"http://{b.lab.address}:{API_PORT}/sandboxes/staying"
            statuses.add(site.curl(*key, url)[0])
        return statuses

    for node in nodes:
        give_keys(node, new, old)
    before = site.stored("packs")
    # Its sandbox would end with the connection between the two nodes.
    wait = "echo ready; until [ -e go ]; do sleep 0.2; done; echo on"
    run = ("run", *SMALL, "--name", "staying", "--node", "a", "--", "sh", "-c", wait)
    with b.start(*run) as stream, ThreadPoolExecutor() as pool:
        assert stream.stdout.readline() == b"ready\n"
        moves, asks = pool.submit(move), pool.submit(ask)
        try:
            eventually(lambda: site.stored("packs") - before, "a pause to be under way")
            report = c.json("node", "rekey")
            site.key = new.secret
        finally:
            done.set()
        moves.result()
        assert asks.result() == {200}
        c.sh("staying", "touch go")
        assert stream.stdout.read() == b"on\n"
        assert stream.wait() == 0
    assert [name for name, flag in report.items() if flag] == ["key_changed"]
    assert (old.opened_in_etcd(), old.opened_in_bucket()) == (set(), set())
    assert {peer_status(node, old) for node in nodes} == {401}
    assert a.sh(moving, READ) == "disk\nmemory"

    # As after etcd is restored from before the change: every record would seem to be garbage.
    site.s3("PUT", "/key", old.derive("fingerprint").hex().encode())
    assert "under another cluster key than etcd" in a.fails("gc")
    site.s3("PUT", "/key", new.derive("fingerprint").hex().encode())


@pytest.fixture
def lone(new_node, site, request):
    """The only node of a cluster that has no guests, and the first three keys of that cluster."""
    name = request.param
    node = new_node(name).set_up(f"name = {name}\n")
    node.configure((node.home / "config.ini").read_text().replace(BUCKET, f"{BUCKET}/{name}"))
    node("node", "ls")
    each = (site.key, secrets.token_hex(32), secrets.token_hex(32))
    yield node, *(Key(site, secret, f"{name}/") for secret in each)
    node.stop()


@pytest.mark.parametrize("lone", ["restored"], indirect=True)
def test_a_backup_from_the_middle_of_an_earlier_change_loses_nothing(lone, site):
    node, first, second, third = lone

    def stored():
        return site.stored("restored/images"), site.stored("restored/packs")

    def restore():
        node("shutdown")
        site.restore("restored", backup)

    # A damaged record keeps the first change unfinished.
    node("volume", "create", "kept")
    path = f"/restored/images/{min(stored()[0])}"
    whole = site.s3("GET", path)[1]
    site.s3("PUT", path, b"damaged")
    give_keys(node, second, first)
    assert "unfinished" in node.fails("node", "rekey")
    backup = site.back_up("restored")
    site.s3("PUT", path, whole)
    give_keys(node, third, second)
    node("node", "rekey")
    before, note = stored(), site.s3("GET", "/restored/key")[1]
    assert all(before)

    restore()
    assert "under another cluster key than etcd" in node.fails("node", "rekey", "--wait")
    assert (stored(), site.s3("GET", "/restored/key")[1]) == (before, note)
    # The records are safe without the bucket's note of its key too.
    site.s3("DELETE", "/restored/key")
    assert "may be in use" in node.fails("node", "rekey", "--wait")
    assert (stored(), site.s3("GET", "/restored/key")[0]) == (before, 404)
    site.s3("PUT", "/restored/key", note)

    restore()
    assert node.json("node", "rekey")["key_changed"]
    assert "volumes/kept" in third.opened_in_etcd("/ramet/restored/")
    assert (stored(), third.opened_in_bucket()) == (before, {"images"})
    node("gc", "--cache")
    assert node.fetch_volume("kept") == 200

    # The control: once nothing in use is missing, even a record that does not open is garbage.
    site.s3("PUT", path, b"damaged")
    node("volume", "rm", "kept")
    node("gc")
    assert not any(stored())


@pytest.mark.parametrize("lone", ["retiring"], indirect=True)
def test_whoever_has_a_retired_key_cannot_get_in_or_in_the_way(lone, site):
    node, old, new, abandoned = lone
    route = "/ramet/v1/link/key"

    def naming(key):
        return json.dumps({"next": key.derive("fingerprint").hex()}).encode()

    # A node of 0.1.0 that has been away joins under the key that it has.
    lease = site.etcdctl("lease", "grant", "60").split()[1].decode()
    site.etcdctl("put", f"--lease={lease}", "/ramet/retiring/nodes/late", "under another key")
    assert node.names() == ["retiring"]

    give_keys(node, new, old, abandoned)
    argv = [*site.hub.own, "openssl", "s_client", "-quiet", "-connect", f"{node.lab.address}:7071"]
    head = f"POST {route} HTTP/1.1\r\nHost: node\r\n{peer_header(old)}\r\nConnection: close\r\n"
    head += f"Expect: 100-continue\r\nContent-Length: {len(naming(old))}\r\n\r\n"
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as slow:
        try:
            slow.stdin.write(head.encode())
            assert b" 100 " in slow.stdout.readline()
            node("node", "rekey")
            assert b"key has changed meanwhile" in slow.communicate(naming(old), timeout=60)[0]
        finally:
            slow.kill()
    assert peer_status(node, old) == 401

    # The next key is accepted for a time, which it cannot extend.
    assert peer_status(node, new, route, naming(abandoned)) == 200
    assert peer_status(node, abandoned, route, naming(abandoned)) == 403
