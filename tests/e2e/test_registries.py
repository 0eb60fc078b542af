"""Images from a registry. Docker Hub's names go to a mirror on loopback."""

import json
import os
import shutil
import threading
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from containers import Layout, busybox, digest_of, entry, skopeo
from harness import USER, eventually, flip, give_to_user
from lab import CLOSED, ELSEWHERE, HOST, SITE, Lab
from registries import (
    BASIC,
    IDENTITY_TOKEN,
    PASSWORD,
    USERNAME,
    certificate,
    front,
    htpasswd,
    issue_tokens,
    registry,
)

pytestmark = pytest.mark.long

LOGIN = ("--username", USERNAME, "--password-stdin")
TYPED = f"{PASSWORD}\r\n".encode()


@pytest.fixture(scope="module")
def place(area):
    (area / "registries").mkdir()
    return area / "registries"


@pytest.fixture(scope="module")
def layout(place):
    layout = Layout(place / "layout")
    layers = [[entry(f"file{i}", os.urandom(300_000))] for i in range(3)]
    layout.add("v1", *layers)
    layout.add("v2", *layers, [entry("more")])
    layout.add("arm", [entry("arm")], config=["--architecture", "arm64"])
    layout.add_index("both", arm64="arm", amd64="v1")
    layout.add_index("foreign", arm64="arm")
    layout.add("latest", busybox())
    return layout


@pytest.fixture(scope="module")
def hub(place, layout):
    with registry(place, "open") as address:
        for tag in ("v1", "v2", "both", "foreign", "latest"):
            skopeo(f"oci:{layout.path}:{tag}", f"docker://{address}/library/app:{tag}", "--all")
        skopeo(
            f"oci:{layout.path}:both",
            f"docker://{address}/public/app:docker",
            "--all",
            "-f",
            "v2s2",
        )
        yield address


@pytest.fixture
def home(new_home, hub):
    home = new_home(empty=True)
    home.home.mkdir()
    give_to_user(home.home)
    return home.configure(f"[images]\nmirror = {hub}\n")


def passing(hub):
    return lambda request: request.reply(*request.ask(hub))


def layer_paths(layout, tag="v1"):
    return [f"/v2/library/app/blobs/{one['digest']}" for one in layout.manifest(tag)["layers"]]


def test_tags_digests_and_indexes_lead_to_the_same_image(home, hub, layout):
    expected = home.json("image", "import", f"{layout.path}:v1")["digest"]
    home("image", "rm", "layout:v1")
    pinned = layout.descriptor("v1")["digest"]
    names = {
        f"{hub}/library/app:v1": "app:v1",
        f"docker://{hub}/library/app@{pinned}": "app",
        f"{hub}/public/app:docker": "app:docker",
        "app:both": "app:both",
    }
    for reference, name in names.items():
        image = home.json("image", "import", reference)
        assert (image["name"], image["digest"]) == (name, expected)
        home("image", "rm", name)
    assert "is for linux/arm64" in home.fails("image", "import", "app:foreign")
    assert "manifest unknown" in home.fails("image", "import", "app:absent")
    assert "lower-case" in home.fails("image", "import", "App")
    assert "secret" not in home.fails("image", "import", f"me:secret@{hub}/app")


def test_layers_come_in_parallel_and_once(home, hub, layout):
    layers = layer_paths(layout)
    together = threading.Barrier(len(layers))

    def answer(request):
        if request.path in layers and not together.broken:
            together.wait(60)
        passing(hub)(request)

    with front(answer) as server:
        progress = home.run("image", "import", f"{server.address}/library/app:v1").stderr
        assert all(f"layer {i} of 3" in progress for i in (1, 2, 3)) and not together.broken
        together.abort()

        home("image", "rm", "app:v1")
        home("gc")
        flip(home.home / "downloads" / layers[0].split("/")[-1])
        server.seen.clear()
        home("image", "import", f"{server.address}/library/app:v2")
        asked = {path for path, _ in server.seen} & set(layer_paths(layout, "v2"))
        assert asked == {layers[0], layer_paths(layout, "v2")[3]}

    assert home.json("df")["downloads_bytes"] > 900_000
    assert home.json("df")["history_bytes"] > 0
    assert home.json("gc", "--cache")["freed_bytes"] > 900_000
    assert not list((home.home / "downloads").iterdir())


def test_newer_layers_do_not_push_a_waiting_builds_upload_out_of_the_cache(home, hub):
    home.configure(f"[images]\nmirror = {hub}\n[store]\ndownload_cache = 1M\n")("ls")
    upload, layer = (home.home / "downloads" / name for name in ("upload:1", "sha256:1"))
    for path in (upload, layer):
        path.write_bytes(bytes(500_000))
        os.utime(path, (0, path.stat().st_mtime - 3600))
    home("image", "import", "app:v1")
    assert (upload.exists(), layer.exists()) == (True, False)


def test_basic_login_over_tls(home, place, folder):
    keys = certificate(folder)
    with registry(place, "basic", keys, auth=htpasswd(folder)) as address:
        pull = ("image", "import", f"https://{address}/library/app:v1")
        assert "certificate" in home.fails(*pull, *LOGIN, input=TYPED)
        pull += ("--ca-file", keys["certificate"])
        assert "wants a login" in home.fails(*pull)
        assert "refused the login" in home.fails(*pull, *LOGIN, input=b"wrong")
        assert home(*pull, *LOGIN, input=TYPED) == "app:v1"
    assert PASSWORD.encode() not in b"".join(
        path.read_bytes() for path in home.home.iterdir() if path.is_file()
    )


def test_bearer_tokens_with_each_login_of_dockers_config(home, place, folder):
    keys = certificate(folder)
    helper = folder / "docker-credential-test"
    helper.write_text(
        f"#!/bin/sh\nprintf %s '{json.dumps({'Username': USERNAME, 'Secret': PASSWORD})}'\n"
    )
    helper.chmod(0o755)
    env = {"DOCKER_CONFIG": str(folder), "PATH": f"{folder}:/usr/bin:/bin"}

    with front(issue_tokens(keys)) as tokens:
        token = {
            "realm": f"http://{tokens.address}/token",
            "service": "a b",
            "issuer": "test",
            "rootcertbundle": keys["certificate"],
        }
        with registry(place, "bearer", auth={"token": token}) as address:
            assert home("image", "import", f"{address}/public/app:docker") == "app:docker"
            pull = ("image", "import", f"{address}/library/app:v1")

            def configure(settings, encoding="utf-8"):
                text = json.dumps(settings, indent=2).replace("\n", "\r\n")
                (folder / "config.json").write_bytes(text.encode(encoding))

            configure({"auths": {"127.0.0.1:1": {"auth": BASIC}}, "credsStore": "absent"})
            assert "wants a login" in home.fails(*pull, env=env)
            for settings, encoding in (
                ({"auths": {address: {"auth": BASIC}}}, "utf-8-sig"),
                (
                    {"auths": {f"https://{address}/v1/": {"identitytoken": IDENTITY_TOKEN}}},
                    "utf-16",
                ),
                ({"credHelpers": {address: "test"}, "credsStore": "absent"}, "utf-8"),
                ({"credsStore": "test"}, "utf-8"),
            ):
                configure(settings, encoding)
                assert home(*pull, env=env) == "app:v1"

            (folder / "config.json").write_text('{"auths":\n secret}')
            message = home.fails(*pull, env=env)
            assert "config.json: line 2 is not JSON" in message and "secret" not in message


@pytest.mark.parametrize("elsewhere", [True, False], ids=["another host", "control"])
def test_a_login_follows_no_redirect_to_another_host(home, hub, elsewhere):
    def storage(request):
        request.path = request.path.removeprefix("/moved")
        passing(hub)(request)

    def answer(request):
        if request.headers["Authorization"] != f"Basic {BASIC}":
            request.reply(401, headers={"WWW-Authenticate": 'Basic realm="x"'})
        elif request.path.startswith("/v2/library/app/blobs"):
            target = other.address if elsewhere else server.address
            request.reply(307, headers={"Location": f"http://{target}/moved{request.path}"})
        else:
            storage(request)

    with front(storage) as other, front(answer) as server:
        home("image", "import", f"{server.address}/library/app:v1", *LOGIN, input=TYPED)
    moved = [headers for path, headers in other.seen + server.seen if path.startswith("/moved")]
    assert [("Authorization" in headers) for headers in moved] == [not elsewhere] * 4


@pytest.mark.parametrize("scheme", ["Bearer", "Basic"])
def test_another_hosts_challenge_is_answered_without_the_login(home, hub, scheme):
    def storage(request):
        if request.headers["Authorization"] == "Bearer anonymous":
            request.path = request.path.replace("/moved/", "/library/")
            return passing(hub)(request)
        challenge = f'{scheme} realm="http://{tokens.address}/",scope="repository:moved/app:pull"'
        return request.reply(401, headers={"WWW-Authenticate": challenge})

    def answer(request):
        if request.headers["Authorization"] != f"Basic {BASIC}":
            return request.reply(401, headers={"WWW-Authenticate": 'Basic realm="x"'})
        path = request.path.replace("/library/", "/moved/")
        return request.reply(307, headers={"Location": f"http://{other.address}{path}"})

    def issue(request):
        request.reply(200, b'{"token": "anonymous"}')

    with front(issue) as tokens, front(storage) as other, front(answer) as server:
        result = home.run(
            "image", "import", f"{server.address}/library/app:v1", *LOGIN, input=TYPED
        )

    def shown(to):
        return {headers["Authorization"] for _, headers in to.seen}

    assert shown(server) == {None, f"Basic {BASIC}"}
    if scheme == "Basic":
        assert f"redirects to http://{other.address}, which refuses it" in result.stderr
        assert shown(other) == {None} and not tokens.seen
    else:
        assert result.returncode == 0, result.stderr
        assert (shown(other), shown(tokens)) == ({None, "Bearer anonymous"}, {None})
        [(path, _)] = tokens.seen
        assert parse_qs(urlsplit(path).query)["scope"] == ["repository:moved/app:pull"]


def test_a_registry_leads_into_no_closed_range_but_its_own(home, layout, folder):
    served = folder / "lab"
    served.mkdir()
    shutil.copy(Path(__file__).parents[1] / "support/redirecting_registry.py", served)
    manifest = layout.manifest("v1")
    (served / "v1").write_text(json.dumps(manifest))
    for part in (manifest["config"], *manifest["layers"]):
        shutil.copy(layout.blob(part["digest"]), served / part["digest"])
    for name in ("hosts", "reached"):
        (served / name).touch()
    private = CLOSED["private"]

    def pull(registry, **plan):
        """What the import says if it fails, and the addresses that got a request."""
        (served / "plan.json").write_text(json.dumps(plan))
        (served / "reached").write_text("")
        result = home.run("image", "import", f"http://{registry}:5000/app:v1", "--replace")
        said = result.stderr if result.returncode else ""
        return said, set((served / "reached").read_text().split())

    def assert_refused(what, registry, address, **plan):
        said, reached = pull(registry, **plan)
        assert f"leads to {what}" in said and reached == {address}

    with Lab(give_to_user(served), USER) as home.lab:
        home.lab.open()
        home.lab.sh(home.lab.prefix, "mount --bind hosts /etc/hosts")
        for side in (home.lab.prefix, home.lab.beyond):
            home.lab.hold(*side, "/usr/bin/python3", f"{served}/redirecting_registry.py")

        for way in ("storage", "realm"):
            assert pull(SITE, **{way: ELSEWHERE}) == ("", {SITE, ELSEWHERE})
            assert pull(private, **{way: "private.test"}) == ("", {private})
            assert pull("127.0.0.1", **{way: "127.0.0.2"}) == ("", {"127.0.0.1", "127.0.0.2"})
            assert_refused("a private range", SITE, SITE, **{way: "private.test"})
            assert_refused("a carrier-grade", private, private, **{way: CLOSED["carrier"]})
            for own in ("127.0.0.1", "2130706433", "[::ffff:127.0.0.1]", "0.0.0.0", HOST):
                assert_refused("the host itself", SITE, SITE, **{way: own})

        # The registry's own name leads elsewhere from its first answer on.
        for before, after, what in ((SITE, private, "a private"), (private, SITE, "a public")):
            (served / "hosts").write_text(f"{before} turning.test\n")
            plan = {"storage": "turning.test", "hosts": f"{after} turning.test\n"}
            assert_refused(what, "turning.test", before, **plan)

        # A proxy may lie in a closed range, and does not open that range.
        home("shutdown")
        home.configure(f"[network]\nproxy = http://{private}:5000\n")
        assert pull(SITE, storage="unknown.test") == ("", {private})
        assert_refused("a private range", SITE, private, storage="private.test")
        assert_refused("the host itself", SITE, private, storage="127.0.0.1")

        home("shutdown")
        home.configure("[images]\nredirect_hosts = other.test, Private.test\n")
        assert pull(SITE, storage="private.test") == ("", {SITE, private})
        home("shutdown")
        home.lab = None


def test_retry_after_is_obeyed_and_a_cut_download_resumes(home, hub, layout):
    layer = layer_paths(layout)[1]
    times = []

    def answer(request):
        status, body, headers = request.ask(hub)
        if request.path == layer:
            times.append(time.monotonic())
            if len(times) == 1:
                return request.reply(429, headers={"Retry-After": "2"})
            if len(times) == 2:
                return request.reply(status, body[:100_000], headers, len(body))
            if len(times) == 3:
                return request.reply(503)
        return request.reply(status, body, headers)

    with front(answer) as server:
        home("image", "import", f"{server.address}/library/app:v1")
    assert times[1] - times[0] >= 2
    assert [headers["Range"] for path, headers in server.seen if path == layer][
        -1
    ] == "bytes=100000-"


FAULTS = {
    "its digest is": lambda body: (200, body[:-1] + bytes([body[-1] ^ 1])),
    "gave up after 5 attempts": lambda body: (200, body[:1000], {}, len(body) + 1),
    "sent more than": lambda body: (200, body + b"more"),
    "asks for a wait of 3600 s": lambda body: (429, b"", {"Retry-After": "3600"}),
    "not a plain HTTP URL": lambda body: (302, b"", {"Location": "file:///etc/passwd"}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_download_is_refused_and_leaves_nothing(home, hub, layout, cause):
    def answer(request):
        status, body, headers = request.ask(hub)
        faulty = request.path == layer_paths(layout)[2]
        request.reply(*(FAULTS[cause](body) if faulty else (status, body, headers)))

    before = home.stored()
    with front(answer) as server:
        message = home.fails("image", "import", f"{server.address}/library/app:v1")
    assert cause in message and "layer 3 of 3" in message
    assert home.stored() == before


def test_a_manifest_must_have_the_digest_that_was_asked_for(home, hub):
    def answer(request):
        request.path = "/v2/library/app/manifests/v2"
        passing(hub)(request)

    with front(answer) as server:
        message = home.fails("image", "import", f"{server.address}/library/app@{digest_of(b'')}")
    assert f"should be {digest_of(b'')}" in message


def test_an_interrupted_import_leaves_nothing(home, hub, layout):
    released = threading.Event()

    def answer(request):
        if request.path == layer_paths(layout)[0]:
            released.wait(120)
        else:
            passing(hub)(request)

    before = home.stored()
    with front(answer) as server:
        with home.start("image", "import", f"{server.address}/library/app:v1") as client:
            next(line for line in client.stderr if b"is read" in line)
            assert home.stored() != before
            client.kill()
        eventually(lambda: home.stored() == before, "the import to be cleared away")
        released.set()


def test_one_command_runs_a_registrys_image(new_home, hub):
    with front(passing(hub)) as server:
        home = new_home().configure(f"[images]\nmirror = {server.address}\n")
        command = ("run", "--from", "app", "--memory", "256M", "--", "echo", "pulled")
        assert "--pull" in home.fails(*command, status=125) and not server.seen
        assert home("run", "--pull", *command[1:]) == "pulled"
        server.seen.clear()
        assert home("run", "--pull", *command[1:]) == home(*command) == "pulled"
        assert not server.seen
