"""Template.build in the Python SDK. Builds have no network, and Docker Hub is a registry here."""

import http.client
import os
import re
import shlex
import sqlite3
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from containers import Layout, busybox, entry, skopeo, tar, tool
from e2b import (
    BuildException,
    Sandbox,
    SandboxException,
    Template,
    Volume,
    wait_for_file,
    wait_for_port,
)
from harness import Ramet, eventually
from registries import PASSWORD, USERNAME, htpasswd, registry
from unrenewable import SHARED, check_refusal

SETTINGS = "[builds]\nnetwork = none\n[images]\nmirror = {}\n"
SERVER = """
import http.server, random
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{at_start} {random.random()}".encode())
at_start = random.random()
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


@pytest.fixture(scope="module")
def hub(area):
    (place := area / "template-registries").mkdir()
    image = Layout(place / "layout").add(
        "tiny", busybox(), config=["--config.env", "PATH=/opt/bin:/bin", "--config.env", "A=image"]
    )
    with (
        registry(place, "open") as address,
        registry(place, "closed", auth=htpasswd(place)) as closed,
    ):
        skopeo(f"oci:{image}", f"docker://{address}/library/tiny:1")
        tool("umoci", "config", "--image", image, "--config.workingdir", "/etc")
        skopeo(f"oci:{image}", f"docker://{address}/library/tiny:etc")
        yield address, closed


@pytest.fixture(scope="module")
def served_home(area, cache, template, hub):
    ramet = Ramet(area / "ramet", area / "building", cache).copy_from(template)
    yield ramet.configure(SETTINGS.format(hub[0]))
    ramet.stop()


def build(template, name, **options):
    """Returns the log."""
    log = []
    Template.build(template, name, on_build_logs=lambda line: log.append(line.message), **options)
    return "\n".join(log)


def start(name):
    return Sandbox.create(name, allow_internet_access=False)


def output(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout.rstrip("\n")


def files(folder, **contents):
    for name, text in contents.items():
        path = folder / name.replace("__", "/").replace("_", ".")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


def test_every_step_and_a_start_command_that_is_running_and_resealed(tmp_path):
    files(tmp_path, server_py=SERVER, src__a_txt="a", src__deep__b_txt="b", src__c_md="c")
    template = (
        Template(file_context_path=tmp_path)
        .from_base_image()
        .set_envs({"GREETING": "it's `here`", "PATH": "/opt/bin:$PATH"})
        .set_user("builder")
        .set_workdir("/srv/app")
        .copy("server.py", ".")
        .copy("server.py", "renamed.py", mode=0o600)
        .copy("src", "tree")
        .copy("src/*.txt", "/texts/", user="root")
        .run_cmd('echo "$GREETING from $(id -un) in $PWD" | tee made')
        .run_cmd("id -un >/etc/by", user="root")
        .set_start_cmd("python3 server.py", wait_for_port(8000))
    )
    log = build(template, "whole", memory_mb=384, cpu_count=1)
    assert "it's `here` from builder in /srv/app" in log

    first, second = start("whole"), start("whole")
    assert output(first, "find . /texts -type f -printf '%p %u %m\\n' | sort").split("\n") == [
        "./made builder 644",
        "./renamed.py builder 600",
        "./server.py builder 644",
        "./tree/a.txt builder 644",
        "./tree/c.md builder 644",
        "./tree/deep/b.txt builder 644",
        "/texts/a.txt root 644",
    ]
    said = output(first, 'echo "$(id -un) $PWD $(cat /etc/by) $GREETING ${PATH%%:*}"')
    assert said == "builder /srv/app root it's `here` /opt/bin"
    assert first.get_info().memory_mb == 384

    one, other = (output(sandbox, "curl -s localhost:8000").split() for sandbox in (first, second))
    assert one[0] == other[0], "both have the process that the build started"
    assert one[1] != other[1]

    volume = Volume.create("for-template")
    volume.write_file("/given", "mounted")
    third = Sandbox.create("whole", volume_mounts={"/data": volume}, allow_internet_access=False)
    assert output(third, "cat /data/given; curl -fso /dev/null localhost:8000") == "mounted"


@pytest.mark.shard(5)
def test_steps_come_from_the_cache_until_one_changes(tmp_path, served):
    def template(last="true"):
        return (
            Template(file_context_path=tmp_path)
            .from_image("tiny:1")
            .run_cmd("cat /proc/sys/kernel/random/uuid >one")
            .copy("input.txt", "input.txt")
            .run_cmd(f"cat /proc/sys/kernel/random/uuid >two; {last}")
        )

    def made(**options):
        log = build(template(options.pop("last", "true")), "cached", **options)
        return log, output(start("cached"), "cat one two input.txt").split()

    files(tmp_path, input_txt="first")
    _, original = made()
    log, again = made()
    assert again == original
    assert "nothing has changed" in log

    log, changed = made(last="echo changed")
    assert (changed[0], changed[2]) == (original[0], "first")
    assert changed[1] != original[1]
    assert "[2/3] CACHED COPY" in log

    files(tmp_path, input_txt="second")
    log, copied = made()
    assert (copied[0], copied[2]) == (original[0], "second")
    assert "[1/3] CACHED RUN" in log

    log, forced = made(skip_cache=True)
    assert forced[0] != original[0]
    assert "CACHED" not in log

    assert "@step" not in served("snapshot", "ls")
    served("gc", "--cache")
    assert output(start("cached"), "cat one") == forced[0]
    assert made(last="echo new")[1][0] != forced[0]


def test_a_dockerfile_on_an_image_without_bash(tmp_path):
    files(tmp_path, tool="#!/bin/sh\necho tool of $A and $B\n")
    (tmp_path / "tool").chmod(0o755)
    dockerfile = """
        FROM tiny:1
        ENV B=${A}-file
        COPY tool /opt/bin/
        WORKDIR /data
        RUN tool >said && id -u >>said
        USER app
        CMD touch /tmp/up && sleep 1000
    """
    template = Template(file_context_path=tmp_path).from_dockerfile(dockerfile)
    build(template.set_ready_cmd(wait_for_file("/tmp/up")), "file")
    sandbox = start("file")
    assert output(sandbox, "cat said; tool; id -un; ls /tmp/up").split("\n") == [
        "tool of image and image-file",
        "0",
        "tool of image and image-file",
        "app",
        "/tmp/up",
    ]


@pytest.mark.shard(6)
def test_tags_and_a_template_on_another(served):
    first = Template().from_image("tiny:1").run_cmd("echo 1 >version")
    started = first.set_start_cmd("cp version /tmp/seen; sleep 1000", wait_for_file("/tmp/seen"))
    build(started, "tagged", tags=["v1", "default"])
    build(Template().from_template("tagged:v1").run_cmd("echo 2 >version"), "tagged:v2")
    Template.assign_tags("tagged:v2", "stable")
    assert {one.tag for one in Template.get_tags("tagged")} == {"default", "v1", "v2", "stable"}
    seen = [output(start(name), "cat /tmp/seen") for name in ("tagged", "tagged:stable")]
    assert seen == ["1", "2"]

    Template.remove_tags("tagged", ["v2"])
    assert Template.exists("tagged:stable")
    assert not Template.exists("tagged:v2")
    assert served.http("DELETE", "/templates/tagged")[0] == 204
    assert not Template.exists("tagged")


def test_a_private_registry_needs_its_password(hub):
    image = f"{hub[1]}/library/tiny:1"
    with pytest.raises(BuildException, match=r"(?i)log ?in|password"):
        build(Template().from_image(image, username=USERNAME, password="wrong"), "private")
    build(Template().from_image(image, username=USERNAME, password=PASSWORD), "private")
    assert output(start("private"), "echo $A") == "image"


def test_a_failed_build_says_why_and_leaves_the_template_as_it_was(served):
    def tiny():
        return Template().from_image("tiny:1")

    build(tiny().run_cmd("echo good >state"), "kept")
    failing = {
        "step 1, RUN .*status 3.*no luck": tiny().run_cmd("echo no luck >&2; exit 3"),
        "the start command.*status 127": tiny().set_start_cmd("absent", "false"),
        "absent": Template().from_image("absent:1"),
        "no image or snapshot named 'nothing'": Template().from_template("nothing"),
    }
    for reason, template in failing.items():
        with pytest.raises(BuildException, match=f"(?s){reason}"):
            build(template, "kept")
    eventually(lambda: not served("ls", "-q"), "the builds' sandboxes to go")
    assert output(start("kept"), "cat state") == "good"

    served("snapshot", "create", start("kept").sandbox_id, "mine")
    with pytest.raises(BuildException, match="mine"):
        build(tiny(), "mine")


def test_a_template_with_a_shared_generator_of_keys_is_refused_even_from_the_cache(served):
    start_command = f"exec {shlex.join(SHARED)} >/tmp/log"
    template = Template().from_base_image().set_start_cmd(start_command, "test -s /tmp/log")
    settings = (served.home / "config.ini").read_text()
    served("shutdown")
    served.configure(f"{settings}[fork]\nallow_shared = true\n")("ls")
    try:
        build(template, "accepted")
    finally:
        served("shutdown")
        served.configure(settings)("ls")

    with pytest.raises(BuildException) as refusal:
        build(template, "refused")
    check_refusal(str(refusal.value))
    served.fails("snapshot", "inspect", "refused")


@pytest.mark.shard(6)
def test_the_cache_of_steps_keeps_to_its_size(served):
    def cached_after(megabytes):
        step = f"dd if=/dev/urandom of=data bs=1M count={megabytes}"
        build(Template().from_image("tiny:1").run_cmd(step), "sized")
        with closing(sqlite3.connect(f"file:{served.home}/catalog.db?mode=ro", uri=True)) as db:
            return db.execute("SELECT name FROM snapshots WHERE name LIKE '%step-%'").fetchall()

    settings = (served.home / "config.ini").read_text()
    served("shutdown")
    served.configure(f"{settings}[store]\nbuild_cache = 12M\n")("ls")
    try:
        assert cached_after(1)
        assert not cached_after(12)
    finally:
        served("shutdown")
        served.configure(settings)("ls")


def test_a_template_that_is_never_ready(served):
    settings = (served.home / "config.ini").read_text()
    served("shutdown")
    served.configure(settings.replace("[builds]\n", "[builds]\nready_timeout = 8s\n"))("ls")
    try:
        with pytest.raises(BuildException, match="not ready in 8 s"):
            build(Template().from_image("tiny:1").set_ready_cmd("false"), "never")
    finally:
        served("shutdown")
        served.configure(settings)


def order(served, name):
    build_id = served.http("POST", "/v3/templates", {"name": name})[1]["buildID"]
    return f"/templates/{name}/builds/{build_id}"


def submit(served, name, **recipe):
    """Starts a build on the tiny image, and returns its path."""
    path = order(served, name)
    assert served.http("POST", f"/v2{path}", {"fromImage": "tiny:1"} | recipe)[0] == 202
    return path


def status_of(served, path):
    return served.http("GET", f"{path}/status")[1]["status"]


def test_a_sandbox_starts_from_a_builds_id_even_if_that_build_was_cached(served):
    name, tag = "n" * 128, "t" * 128
    template = Template().from_image("tiny:1")
    ids = [Template.build(template, f"{name}:{tag}").build_id for _ in range(2)]
    assert "nothing has changed" in build(template, "elsewhere")
    assert [one.build_id for one in Template.get_tags(name)] == ids[1:]
    served("shutdown")
    served("ls")
    for build_id in ids:
        assert output(start(f"{name}:{build_id}"), "echo $A") == "image"
    assert Template.assign_tags(f"{name}:{ids[0]}", "first").build_id == ids[0]

    for wrong in (f"{name}:{uuid.uuid4()}", f"elsewhere:{ids[1]}", f"{name}:other", name):
        with pytest.raises(SandboxException, match=r"404: .* does not exist for template"):
            start(wrong)
    with pytest.raises(BuildException, match="1 to 128"):
        build(template, f"{name}n")


def test_hundreds_of_builds_wait_for_their_turn_and_share_one_result(served):
    ready = {"readyCmd": "test -e /go"}
    paths = [submit(served, "queued", **ready) for _ in range(200)]
    [builder] = eventually(lambda: served("ls", "-q").split(), "the first build's sandbox")
    assert [status_of(served, path) for path in (paths[0], paths[1])] == ["building", "waiting"]
    served.await_state(builder, "running")
    served("exec", builder, "--user", "root", "--", "touch", "/go")
    eventually(lambda: status_of(served, paths[-1]) == "ready", "the last build")
    assert {status_of(served, path) for path in paths} == {"ready"}
    for path in (paths[0], paths[100]):
        assert start(f"queued:{path.rpartition('/')[2]}").files.exists("/go")


@pytest.mark.shard(3)
def test_a_later_build_of_a_tag_does_not_overtake_an_earlier_one(served):
    def queue(*tags, **recipe):
        build = served.http("POST", "/v3/templates", {"name": "ordered", "tags": tags})[1]
        path = f"/templates/ordered/builds/{build['buildID']}"
        assert served.http("POST", f"/v2{path}", {"fromImage": "tiny:1"} | recipe)[0] == 202
        return path

    queue("v1", readyCmd="test -e /first")  # a recipe that no other test has left in the cache
    paths = [queue("v1", "latest"), queue("latest", readyCmd="touch last")]
    [builder] = eventually(lambda: served("ls", "-q").split(), "the first build's sandbox")
    served.await_state(builder, "running")
    assert [status_of(served, path) for path in paths] == ["waiting", "waiting"]
    served("exec", builder, "--user", "root", "--", "touch", "/first")
    eventually(lambda: status_of(served, paths[1]) == "ready", "the last build")
    assert start("ordered:latest").files.exists("last")


@pytest.mark.shard(3)
def test_builds_that_import_one_image_at_once_all_succeed(served, hub, tmp_path):
    image = Layout(tmp_path / "layout").add("new", [*busybox(), entry("new", os.urandom(1 << 20))])
    skopeo(f"oci:{image}", f"docker://{hub[0]}/library/new:1")
    paths = [submit(served, f"importer{n}", fromImage="new:1") for n in range(6)]
    for path in paths:
        eventually(lambda: status_of(served, path) in ("ready", "error"), "its end")  # noqa: B023
        assert status_of(served, path) == "ready", served.http("GET", f"{path}/status")[1]


def drain(pages):
    return [item for _ in iter(lambda: pages.has_next, False) for item in pages.next_items()]


def test_templates_and_their_builds_are_listed(served):
    template = Template().from_image("tiny:1")
    first = Template.build(template, "listed", tags=["default", "v1"]).build_id
    second = Template.build(template, "listed-too").build_id
    failed = submit(served, "listed", fromImage="absent:1")
    eventually(lambda: status_of(served, failed) == "error", "the build to fail")

    listed = {one.template_id: one for one in drain(Template.list(limit=1))}
    assert (listed["listed"].build_id, listed["listed-too"].build_id) == (first, second)
    assert (listed["listed"].memory_mb, listed["listed"].build_status) == (1024, "ready")
    info = Template.get_info("listed")
    assert (info.build_status, info.build_count, info.default_build.build_id) == ("error", 2, first)
    builds = drain(Template.list_builds("listed", limit=1))
    assert [(one.status, one.tags) for one in builds] == [
        ("error", []),
        ("ready", ["default", "v1"]),
    ]
    for chosen in ({"tags": ["v1", "absent"]}, {"statuses": ["ready"]}):
        assert [one.build_id for one in drain(Template.list_builds("listed", **chosen))] == [first]
    log = served.http("GET", f"/templates/listed/builds/{first}/logs?search=FROM")[1]["logs"]
    assert [entry["message"][:9] for entry in log] == ["FROM tiny"]

    assert Template.delete("listed-too")
    with pytest.raises(SandboxException, match="not found"):
        Template.get_info("listed-too")


@pytest.mark.shard(3)
def test_without_a_workdir_another_user_starts_where_its_relative_paths_lead():
    build(Template().from_image("tiny:1"), "homely")
    build(Template().from_image("tiny:1").set_workdir("/home/user"), "placed")
    for name, place in (("base", "/root"), ("homely", "/srv"), ("placed", "/home/user")):
        sandbox, user = start(name), "root" if name == "base" else "app"
        sandbox.files.write("note", "text", user=user)
        assert (output(sandbox, "pwd"), output(sandbox, "pwd", user=user)) == ("/home/user", place)
        assert sandbox.files.exists(f"{place}/note") == (name != "placed")
    build(Template().from_image("tiny:etc"), "imaged")
    assert output(start("imaged"), "pwd", user="app") == "/etc"
    assert output(start("base"), "pwd", user="nobody") == "/", "its home does not exist"


@pytest.mark.shard(3)
def test_a_step_that_lacks_one_of_e2bs_tools_is_undone_and_gets_them():
    apt_get = """#!/bin/sh
        case "$*" in *install*sudo) echo 'exec "$@"' >/bin/sudo; chmod +x /bin/sudo; esac"""
    bare = Template().from_image("tiny:1")
    with pytest.raises(BuildException, match=r"(?s)sudo: not found.*apt-get: not found"):
        build(bare.run_cmd("sudo true"), "provided")

    template = (
        Template()
        .from_image("tiny:1")
        .run_cmd(f"echo {shlex.quote(apt_get)} >/bin/apt-get; chmod +x /bin/apt-get", user="root")
        .set_envs({"WORD": "once"})
        .run_cmd("echo $WORD >>tries; sudo touch done")
    )
    assert "installing what E2B adds" in build(template, "provided")
    assert output(start("provided"), "cat tries done") == "once"


def test_what_ramet_lacks_is_refused_by_name(served):
    for recipe, named in (
        ({"steps": [{"type": "VOLUME", "args": ["/data"]}]}, "step 1: .* 'VOLUME'"),
        ({"fromImageRegistry": {"type": "aws"}}, "AWS"),
    ):
        body = {"fromImage": "tiny:1"} | recipe
        status, reply, _ = served.http("POST", f"/v2{order(served, 'refused')}", body)
        assert status == 501
        assert re.search(named, reply["message"])


def test_an_upload_needs_its_own_ticket_and_stays_under_its_source(served):
    def put(url, data):
        parts = urlsplit(url)
        connection = http.client.HTTPConnection(urlsplit(os.environ["E2B_API_URL"]).netloc)
        with closing(connection):
            connection.request("PUT", f"{parts.path}?{parts.query}", data)
            return connection.getresponse().status

    ours, other = "a" * 64, "b" * 64
    url = served.http("GET", f"/templates/up/files/{ours}")[1]["url"]
    climbing = tar([entry("src/fine"), entry("src/../../etc/passwd")])
    assert put(url.replace(ours, other), climbing) == 401
    assert put(url.replace("expires=", "expires=1"), climbing) == 401
    assert not served.http("GET", f"/templates/up/files/{other}")[1]["present"]
    assert put(url, climbing) == 200

    path = order(served, "up")
    step = {"type": "COPY", "args": ["src", "/to"], "filesHash": ours}
    assert served.http("POST", f"/v2{path}", {"fromImage": "tiny:1", "steps": [step]})[0] == 202
    reason = eventually(lambda: served.http("GET", f"{path}/status")[1].get("reason"), "its end")
    assert "'src/../../etc/passwd', which is not under 'src'" in reason["message"]
