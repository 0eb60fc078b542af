"""Every operation in openapi.yaml, sent by one key for another key's things.

Bob must get the very answer that he gets for things that do not exist. The control is that Alice,
or for the host's routes the administrator, gets another answer.
"""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
import yaml
from containers import Layout, busybox, entry, tar
from harness import NO_POOL, OFFLINE, envelope, eventually, give_to_user

SPEC = yaml.safe_load((Path(__file__).parent.parent.parent / "docs/openapi.yaml").read_text())

# These are the same for every key, and show nothing of anyone's.
NEUTRAL = {"GET /health", "GET /ramet/v1/kernels", "GET /ramet/v1/version", "POST /ramet/v1/setup"}
NEUTRAL.add("POST /events/webhooks")  # A webhook's name need not be free.
# test_ui.py shows that a link and its session have no more than their key's rights.
NEUTRAL |= {"POST /ramet/v1/ui/links", "POST /ramet/v1/ui/session", "DELETE /ramet/v1/ui/session"}

# Alice's controls run in this order, after all others, since each spoils what the earlier need.
LAST = [
    "DELETE /volumecontent/{name}/path",
    "DELETE /events/webhooks/{name}",
    "POST /sandboxes/{id}/pause",
    "POST /ramet/v1/sandboxes/{id}/audit",
    "DELETE /sandboxes/{id}",
    "DELETE /volumes/{name}",
    "DELETE /ramet/v1/images/{name}",
    "DELETE /templates/tags",
    "DELETE /templates/{name}",
]

# With these bodies the administrator gets past the check of its key, and then does no harm.
HARMLESS = {"kill": True, "pause": True, "count": -1, "dry_run": True}


@dataclass
class Things:
    sandbox: str
    snapshot: str = "hers-snapshot"
    template: str = "hers-template"
    image: str = "hers-image"
    volume: str = "hers-volume"
    build: str = "11111111-1111-4111-8111-111111111111"
    digest: str = "a" * 64  # of an upload, and of a host folder

    def renamed(self, rename):
        names = ("sandbox", "snapshot", "template", "image", "volume")
        return replace(self, **{name: rename(getattr(self, name)) for name in names})


def operations():
    for path, item in SPEC["paths"].items():
        for method in item.keys() - {"parameters"}:
            yield f"{method.upper()} {path}", item[method]


def secured_by(operation):
    return next(iter((operation.get("security", SPEC["security"]) or [{"none": []}])[0]))


def url_of(route, things):
    path = route.split()[1]
    kinds = {"volume": "volume", "snapshots": "snapshot", "images": "image", "": "template"}
    name = getattr(things, next(kind for word, kind in kinds.items() if word in path))
    values = {"id": things.sandbox, "name": name, "build": things.build}
    values |= {"hash": things.digest, "key": things.digest}
    query = {
        "/sandboxes/metrics": f"sandbox_ids={things.sandbox}",
        "/ramet/v1/stats": f"sandbox_ids={things.sandbox}",
        "/ramet/v1/events": "since=0&follow=false",
        "/ramet/v1/snapshots": f"name={things.snapshot}",
        "/ramet/v1/images": f"name={things.image}",
    }.get(path, "path=/file&port=80&base=")
    return f"{path.format(**{key: quote(value, '') for key, value in values.items()})}?{query}"


def body_of(route, things, archives):
    method, path = route.split()
    mounts = [{"name": things.volume, "path": "/v", "readOnly": True}]
    dockerfile = json.dumps({"name": things.snapshot, "dockerfile": "FROM scratch"}).encode()
    return {
        "POST /v2/sandboxes": {"templateID": things.snapshot, "cpuCount": 7},
        "POST /sandboxes": {"volumeMounts": mounts, "templateID": "none"},
        "POST /v3/templates": {"name": things.snapshot},
        "POST /v2/templates/{name}/builds/{build}": {"fromTemplate": "base"},
        "POST /templates/tags": {"target": things.template, "tags": ["new"]},
        "DELETE /templates/tags": {"name": things.template, "tags": ["new"]},
        "POST /ramet/v1/sandboxes/{id}/rollback": {"snapshot": things.snapshot},
        "POST /volumes": {"name": things.volume},
        "POST /ramet/v1/images": {"reference": "python", "name": things.image},
        "PUT /ramet/v1/images": archives["image"],
        "PUT /ramet/v1/snapshots": archives["snapshot"],
        "PUT /ramet/v1/builds": dockerfile + b"\n" + archives["files"],
    }.get(
        route,
        archives["files"]
        if method == "PUT" and re.search("volume|folders|uploads|archive", path)
        else None
        if method == "GET"
        else envelope({"path": "/none"})
        if re.search("/(Start|Connect|WatchDir|StreamInput)$", path)
        else {"timeout": 600, "port": 80, "count": 1, "mode": 0o644},
    )


class Caller:
    """A key, with the tokens that it holds for a sandbox, a volume and an upload."""

    def __init__(self, client, sandbox, volume, archives):
        self.client, self.archives = client, archives
        self.sandbox = sandbox
        self.token = client.token(sandbox)
        self.volume_token = client.http("GET", f"/volumes/{volume}")[1]["token"]

    def upload_url(self, things):
        return urlsplit(self.client.http("GET", f"/templates/x/files/{things.digest}")[1]["url"])

    def send(self, route, operation, things, path=None):
        """Returns the status, and the text with all that names `things` left out."""
        headers = {
            "accessToken": {"e2b-sandbox-id": things.sandbox, "x-access-token": self.token},
            "volumeToken": {"authorization": f"Bearer {self.volume_token}"},
        }.get(secured_by(operation), {})
        body = body_of(route, things, self.archives)
        status, answer, _ = self.client.http(
            route.split()[0], path or url_of(route, things), body, headers
        )
        text = answer.decode("latin-1") if isinstance(answer, bytes) else json.dumps(answer)
        text = re.sub(r'"cost": {[^}]*}', "", text)  # a running sandbox's grows by itself
        for name in vars(things).values():
            text = text.replace(name.rpartition("/")[2], "?")
        return status, re.sub(r'"url": "[^"]*"|"path": "/ui/.*', "", text)


@pytest.fixture
def scene(new_home, folder):
    admin = new_home().configure(NO_POOL + OFFLINE)
    alice, bob = admin.new_key("alice", "--allow", "127.0.0.1:9"), admin.new_key("bob")
    layout = Layout(folder / "layout")
    layout.add("one", busybox())
    give_to_user(folder)
    files = tar([entry("file", b"hers-content")])

    admin("image", "import", layout.path, "--name", "source")
    image = admin.http("GET", "/ramet/v1/images/source/export")[1]
    admin("image", "rm", "source")
    assert b'"result"' in alice.http("PUT", "/ramet/v1/images?name=hers-image", image)[1]
    assert alice.http("PUT", "/ramet/v1/volumes/hers-volume", files)[0] == 201
    things = Things(alice("create", "--name", "hers-box", "--label", "hers=label"))
    alice("snapshot", "create", "hers-box", "hers-snapshot")
    hook = {"name": things.template, "url": "http://127.0.0.1:9", "signatureSecret": "hers"}
    hook |= {"events": ["sandbox.lifecycle.killed"], "enabled": False}
    assert alice.http("POST", "/events/webhooks", hook)[0] == 201
    assert alice.http("PUT", f"/ramet/v1/folders/{things.digest}?base=", files)[0] == 200

    things.build = alice.http("POST", "/v3/templates", {"name": "hers-template"})[1]["buildID"]
    build = f"/templates/hers-template/builds/{things.build}"
    assert alice.http("POST", f"/v2{build}", {"fromTemplate": "base"})[0] == 202
    eventually(lambda: alice.http("GET", f"{build}/status")[1]["status"] == "ready", "the build")

    # An import checks its name as soon as it has the manifest, so the rest can be left out.
    with alice.start("snapshot", "export", "hers-snapshot", "-") as export:
        head = export.stdout.read(16 << 10)
        export.kill()
    archives = {"image": image, "files": files, "snapshot": head}
    bob("volume", "create", "his")
    callers = (
        Caller(alice, things.sandbox, "hers-volume", archives),
        Caller(bob, bob("create"), "his", archives),
    )
    url = callers[0].upload_url(things)
    assert alice.http("PUT", f"{url.path}?{url.query}", files)[0] == 200
    return admin, *callers, things


def state_of(client):
    listings = (("ls",), ("snapshot", "ls"), ("image", "ls"), ("volume", "ls"), ("webhook", "ls"))
    return [client.json(*listing) for listing in listings]


def through_own(caller, things):
    """The answers to requests about the caller's own sandbox and builds, that name `things`."""
    http, box = caller.client.http, f"/ramet/v1/sandboxes/{caller.sandbox}"
    answers = [
        http("POST", f"{box}/rollback", {"snapshot": things.template})[1].get("message"),
        http("POST", "/sandboxes", {"templateID": things.image, "ramet": {"entrypoint": True}})[1][
            "message"
        ],
    ]
    for recipe in ({"fromTemplate": things.snapshot}, {"fromTemplate": things.template}):
        build = http("POST", "/v3/templates", {"name": "new", "minFreeDiskMb": 1 << 20})[1][
            "buildID"
        ]
        http("POST", f"/v2/templates/new/builds/{build}", recipe)
        status = f"/templates/new/builds/{build}/status"
        answers.append(
            eventually(lambda at=status: http("GET", at)[1].get("reason"), "its end")["message"]
        )
    return [re.sub("hers|none", "?", answer or "") for answer in answers]


def takes_name(route):
    """Whether the route makes a thing, under a name that the caller chooses."""
    making = (
        r"POST /(volumes|v3/templates|ramet/v1/images)"
        r"|PUT /ramet/v1/(images|builds|volumes/.*|folders/.*)"
    )
    return bool(re.fullmatch(making, route))


@pytest.mark.long
def test_no_route_shows_or_changes_what_another_key_has(scene):
    admin, alice, bob, hers = scene
    missing = Things("f" * 20, build=hers.build.replace("1", "2"), digest="b" * 64)
    missing = missing.renamed(lambda name: name.replace("hers", "none"))
    guesses = [
        (hers.renamed(rename), missing.renamed(rename))
        for rename in ("alice/{}".format, "../alice/{}".format)
    ]
    guesses += [
        (replace(hers, sandbox=own), replace(missing, sandbox=other))
        for own, other in (("hers-box", "none-box"), (hers.sandbox[:8], "f" * 8))
    ]
    before = state_of(alice.client)
    routes = dict(sorted(operations(), key=lambda pair: (takes_name(pair[0]), pair[0])))
    assert len(routes) > 100
    controls = {}

    for real, none in [(hers, missing), *guesses[:2]]:
        assert through_own(bob, real) == through_own(bob, none)
        assert all("there is no" in answer for answer in through_own(bob, real))

    for route, operation in routes.items():
        kind = secured_by(operation)
        if operation.get("x-administrator"):
            assert bob.send(route, operation, hers)[0] == 403, route
            answer = admin.http(route.split()[0], url_of(route, missing), HARMLESS)
            assert answer[0] not in (401, 403) and "has no route" not in str(answer[1]), route
        elif kind == "accessToken":
            # Only a whole id gets this far, and nobody can guess one.
            assert bob.send(route, operation, hers)[0] == 401, route
            for real, none in guesses:
                assert bob.send(route, operation, real) == bob.send(route, operation, none), route
            assert alice.send(route, operation, hers)[0] not in (401, 502), route
        elif kind == "ticket":
            own, other = alice.upload_url(hers), bob.upload_url(hers)
            assert bob.send(route, operation, hers, f"{own.path}?{other.query}")[0] == 401
            assert alice.send(route, operation, hers, f"{own.path}?{own.query}")[0] == 200
        elif takes_name(route):
            # A build that gets its name would go on to install Docker's engine.
            if route != "PUT /ramet/v1/builds":
                got, free = (bob.send(route, operation, one) for one in (hers, missing))
                assert (got[0], "error" in got[1]) == (free[0], "error" in free[1]), (route, got)
            for real, none in guesses[:2]:
                if "folders" not in route:
                    assert bob.send(route, operation, real) == bob.send(route, operation, none)
                    assert "must be" in bob.send(route, operation, real)[1], route
            controls[route] = None
        else:
            for real, none in [(hers, missing), *guesses]:
                answer = bob.send(route, operation, real)
                assert answer == bob.send(route, operation, none), route
                assert not re.search("hers|alice(?!/\\?)", answer[1]), (route, answer)
            # A listing's text has her names only while they are not the ones that were asked for.
            listing = bob.send(route, operation, missing)[1]
            assert hers.sandbox not in listing and "hers" not in listing, route
            controls[route] = bob.send(route, operation, hers)
    assert state_of(alice.client) == before
    assert not any(re.search("there is no", answer) for answer in through_own(alice, hers))

    for route in sorted(
        controls.keys() - NEUTRAL, key=lambda one: (one in LAST and LAST.index(one) + 1, one)
    ):
        answer = alice.send(route, routes[route], hers)
        if "folders" in route and controls[route] is None:
            assert answer[0] == 200
        elif controls[route] is None:
            assert re.search("exists|is named|no build made|belongs to", answer[1]), (route, answer)
        else:
            same = answer[1].replace("alice", "bob") == controls[route][1]
            assert (answer[0], same) != (controls[route][0], True), (route, answer)
