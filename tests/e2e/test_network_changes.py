"""A policy's life: what a tighter one cuts, and what a snapshot passes on."""

import json
import subprocess

import pytest
from archives import with_manifest
from harness import eventually
from lab import CLOSED, HOST, SITE

pytestmark = pytest.mark.xdist_group("lab")

# Opens the connections in its argument. Once the file "go" exists, prints those that still carry
# data. Each is a host to dial, a port, a server name for TLS or none, and the first bytes to send.
HOLDER = """
import json, os, socket, ssl, sys, time
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
held = {}
for label, (host, port, name, first, later) in json.loads(sys.argv[1]).items():
    one = socket.create_connection((host, port))
    one = tls.wrap_socket(one, server_hostname=name) if name else one
    one.sendall(first.encode())
    assert not first or one.recv(5), label
    held[label] = one, later
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.2)
os.remove("go")
for label, (one, later) in held.items():
    try:
        one.settimeout(0.1)
        while one.recv(65536):
            pass
    except TimeoutError:
        one.settimeout(60)
        one.sendall(later.encode())
        if one.recv(100):
            print(label)
    except OSError:
        pass
"""

BROKER = "[broker api]\nupstream = https://api.test\nsource = env:PATH\nheader = A: {}\n"
BROKER += "methods = GET\npaths = /*\n"


def get(host, path="hello"):
    return f"GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n"


def survivors(ramet, sandbox, connections, *policy):
    pid = ramet.background(sandbox, "python3", "-S", "-c", HOLDER, json.dumps(connections))
    ramet("network", sandbox, *policy)
    ramet.sh(sandbox, "touch go")
    return ramet("wait", sandbox, pid).split()[1:]


def reaches(ramet, sandbox, *targets):
    lines = (f'echo "[$(curl -fsm 100 {target}/hello)]"' for target in targets)
    return [answer == "[hello]" for answer in ramet.sh(sandbox, "\n".join(lines)).split("\n")]


def test_a_connection_that_needed_no_name_is_kept_only_if_it_showed_an_allowed_one(networked):
    connections = {
        "tls": ("site.test", 443, "site.test", "", get("site.test")),
        "ssh": ("site.test", 7, None, "SSH-2.0\n", "more\n"),
        "tls-to-another-name": ("site.test", 443, "other.test", "", get("other.test")),
        "unchecked-http": ("site.test", 80, None, get("site.test"), get("other.test")),
        "silent": ("site.test", 80, None, "", get("other.test")),
        "text": ("site.test", 7, None, "HELO\n", "more\n"),
    }
    sandbox = networked("create")
    assert survivors(networked, sandbox, connections, "--allow", SITE) == list(connections)
    networked("network", sandbox, "--network", "public")
    assert survivors(networked, sandbox, connections, "--allow", "site.test") == ["tls", "ssh"]


def test_a_connection_by_name_is_judged_by_all_its_names_and_its_real_address(networked):
    connections = {
        "http": ("site.test", 80, None, get("site.test"), get("site.test")),
        "two-names": ("site.test", 80, None, get("other.test", "drip") + get("site.test"), ""),
        "another-server": ("elsewhere.test", 443, "site.test", "", get("site.test")),
        "closed-range": ("203.0.113.99", 80, None, get("private.test"), get("private.test")),
    }
    wide = "--allow=site.test,private.test,other.test,elsewhere.test,10.77.0.0/16"
    sandbox = networked("create", wide)
    assert survivors(networked, sandbox, connections, wide) == list(connections)
    assert survivors(networked, sandbox, connections, "--allow=site.test,private.test") == ["http"]

    change = networked.http("PUT", f"/sandboxes/{sandbox}/network", {"allowPublicTraffic": True})
    assert (change[0], "allowPublicTraffic" in change[1]["message"]) == (501, True)


@pytest.fixture
def snapshots(networked):
    yield
    if names := networked.snapshot_names():
        networked("snapshot", "rm", *names)


def test_a_snapshot_keeps_its_restrictions_unless_a_policy_is_given(networked, snapshots):
    source = networked("create", "--network", "none")
    networked("snapshot", "create", source, "closed")
    assert networked.json("snapshot", "inspect", "closed")["network"]["mode"] == "none"
    kept = networked.json("create", "--from", "closed")
    assert "keeps the network restrictions of its snapshot" in kept["notes"][0]
    assert reaches(networked, kept["id"], SITE) == [False]
    opened = networked("create", "--from", "closed", "--network", "public")
    assert reaches(networked, opened, SITE) == [True]

    def network_for(**body):
        view = networked.http("POST", "/sandboxes", {"templateID": "closed", **body})[1]["ramet"]
        networked("rm", view["id"])
        return view["network"]["mode"], view["network"]["public_traffic"]

    # What older SDKs and the older CLI send unasked.
    unasked = {"allow_internet_access": True, "network": {"allowOut": [], "denyOut": []}}
    assert network_for(**unasked) == ("none", False)
    chosen = {"allowOut": ["0.0.0.0/0"], "allowPublicTraffic": True}
    assert network_for(network=chosen) == ("public", True)

    # The policy of a paused sandbox is the one that it has now.
    networked("pause", opened)
    networked("network", opened, "--allow", "site.test")
    networked("snapshot", "create", opened, "paused")
    later = networked("create", "--from", "paused")
    assert reaches(networked, later, "site.test", "other.test") == [True, False]


@pytest.mark.long
def test_a_snapshot_opens_no_closed_range_and_no_broker(networked, snapshots, folder):
    networked("shutdown")
    networked.configure(BROKER)
    policy = ("--allow", f"site.test,10.77.0.0/16,{HOST},127.0.0.1:80", "--broker", "api")
    targets = ("site.test", "other.test", CLOSED["private"], HOST, "host.ramet.internal")
    source = networked("create", *policy)
    assert reaches(networked, source, *targets) == [True, False, True, True, True]
    networked("snapshot", "create", source, "wide")
    networked("snapshot", "export", "wide", folder / "archive")
    networked("snapshot", "import", folder / "archive", "imported")

    for name in ("wide", "imported"):
        sandbox = networked.json("create", "--from", name)
        assert reaches(networked, sandbox["id"], *targets) == [True] + [False] * 4
        assert "no broker" in networked.sh(sandbox["id"], "curl -s ramet.internal/api/hello")
        assert "rule 10.77.0.0/16 was left out" in sandbox["notes"][0]

    # A broker is no policy, and neither makes the snapshot's rules the user's own.
    sandbox = networked("create", "--from", "wide", "--broker", "api")
    for options in ((), ("--broker", "api")):
        now = json.loads(networked("network", sandbox, *options))
        assert (now["allow"], now["brokers"], now["inherited"]) == (["site.test"], ["api"], True)
    networked("network", sandbox, *policy)
    assert reaches(networked, sandbox, *targets) == [True, False, True, True, True]

    # A policy that cannot be read does not turn into the default.
    forged = with_manifest(folder / "archive", network={"mode": "?"})
    networked("snapshot", "import", forged, "forged")
    assert "policy cannot be kept" in networked.fails("create", "--from", "forged")
    networked("create", "--from", "forged", "--network", "none")


def build(ramet, name, base):
    """Builds a template with one step, which notes whether it could reach the lab's site."""
    ids = ramet.http("POST", "/v3/templates", {"name": name})[1]
    path = f"/templates/{ids['templateID']}/builds/{ids['buildID']}"
    plan = {"fromTemplate": base, "readyCmd": f"curl -sm 100 {SITE}/hello >/tmp/reached || :"}
    assert ramet.http("POST", f"/v2{path}", plan)[0] == 202

    def ended():
        status = ramet.http("GET", f"{path}/status")[1]
        assert status["status"] != "error", status
        return status["status"] == "ready"

    eventually(ended, "the build", seconds=300)
    sandbox = ramet.json("create", "--from", name)
    return ramet.sh(sandbox["id"], "cat /tmp/reached"), sandbox["network"]["mode"]


@pytest.mark.long
def test_a_template_has_the_restrictions_of_its_base_and_not_of_its_build(networked, snapshots):
    networked("run", "--network", "none", "--commit", "closed", "--", "true")
    assert build(networked, "from-closed", "closed") == ("", "none")
    assert build(networked, "from-image", "base") == ("hello", "public")
    networked("shutdown")
    networked.configure(f"[builds]\nnetwork = none\nallow = {SITE}\n")
    networked("snapshot", "rm", "from-closed", "from-image")
    assert build(networked, "from-closed", "closed") == ("hello", "none")
    assert build(networked, "from-image", "base") == ("hello", "public")


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "usual"),
    [
        ((), ("public", [])),
        (("--allow", "127.0.0.1:80"), ("none", ["127.0.0.1:80"])),
        (("--from", "closed"), ("none", [])),
    ],
)
def test_a_model_reopens_a_snapshot_only_by_asking_and_never_further(
    networked, snapshots, options, usual
):
    if "--from" in options:
        networked("snapshot", "create", networked("create", "--network", "none"), "closed")
    with networked.start("mcp", *options, stdin=subprocess.PIPE) as server:

        def call(tool, **arguments):
            params = {"name": tool, "arguments": arguments}
            request = {"id": 1, "method": "tools/call", "params": params}
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"]["structuredContent"]

        def create(save_as=None, **arguments):
            sandbox = call("sandbox_create", **arguments)["sandbox_id"]
            network = networked.inspect(sandbox)["network"]
            if save_as:
                call("snapshot_create", sandbox_id=sandbox, name=save_as)
            call("sandbox_remove", sandbox_id=sandbox)
            return network["mode"], network["allow"]

        assert create(save_as="usual") == create(snapshot="usual") == usual
        assert create(save_as="off", network=False) == create(snapshot="off") == ("none", [])
        assert create(snapshot="off", network=True) == usual
        if "--from" in options:
            networked("snapshot", "rm", "closed")
            assert create(snapshot="off", network=True) == usual
        server.stdin.close()


@pytest.mark.long
def test_the_daemons_ceiling_holds_for_sandboxes_that_ran_before_it(networked):
    mirror, closed = CLOSED["private"], CLOSED["carrier"]
    hosts = ("site.test", "other.test", "elsewhere.test", "private.test", closed)
    script = f"for host in {' '.join(hosts)}; do curl -fs $host/hello >&2 && echo $host; done; :"
    sandbox = networked("create", "--network", "public", "--allow", closed)
    assert networked.sh(sandbox, script).split() == [*hosts[:3], closed]

    networked("shutdown")
    networked.configure("[network]\nceiling_allow = https://site.test\n")
    assert "the ceiling under [network]: cannot allow" in networked.fails("ls")
    networked.configure(f"[network]\nceiling_allow = site.test, private.test {mirror}:80\n")
    assert networked.sh(sandbox, script).split() == ["site.test", "private.test"]
    assert "ceiling" in networked.sh(sandbox, "curl -s -H Host:other.test site.test")
    entries = networked.json("egress", sandbox)["entries"]
    reasons = {one["reason"] for one in entries if one["outcome"] == "denied"}
    assert reasons == {"outside the daemon's ceiling"}

    shown = networked.json("network", sandbox, "--allow", "other.test,private.test")
    assert shown["daemon_ceiling"]["allow"] == ["site.test", "private.test", f"{mirror}:80"]
    assert networked.sh(sandbox, script).split() == ["private.test"]


@pytest.mark.long
def test_a_keys_ceiling_holds_whatever_its_sandboxes_ask_for(networked):
    closed = CLOSED["carrier"]
    hosts = f"site.test other.test {closed}"
    script = f"for host in {hosts}; do curl -fs $host/hello >&2 && echo $host; done; :"
    wide = ("--network", "public", "--allow", closed)
    assert len(networked("run", *wide, "--shell", script).split()) == 3
    plain, narrow = networked.new_key("plain"), networked.new_key("narrow", "--allow", "site.test")
    assert plain("run", *wide, "--shell", script).split() == ["site.test", "other.test"]

    # As a framework does, this passes no policy.
    sandbox = narrow.http("POST", "/sandboxes", {})[1]["sandboxID"]
    assert narrow.sh(sandbox, script) == "site.test"
    narrow("network", sandbox, *wide)
    [child] = narrow.fork(sandbox)
    assert narrow.sh(child, script) == "site.test"

    narrow("pause", child)
    networked("key", "update", "narrow", "--allow", "other.test")
    narrow("resume", child)
    assert narrow.sh(child, script) == "other.test"
    eventually(lambda: narrow.sh(sandbox, script) == "other.test", "the new ceiling")
