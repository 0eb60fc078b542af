"""ramet build, with BuildKit in a real sandbox."""

import json
import os
import subprocess

import pytest
from containers import Layout, busybox, entry, skopeo, tar
from harness import NO_POOL, OFFLINE, Ramet, give_to_user
from lab import ELSEWHERE
from registries import BASIC, htpasswd, registry

real = pytest.mark.shard(3)
pytestmark = [pytest.mark.xdist_group("build"), pytest.mark.native]

DOCKERFILE = """# syntax=docker/dockerfile:1
ARG BASE
FROM $BASE AS first
ARG WORD=usual
RUN --mount=type=secret,id=token --mount=type=cache,target=/cache <<END
echo "$WORD" | tee /word >>/cache/words
cp /cache/words /words
sha256sum </run/secrets/token >/proof
END
RUN cat /proc/sys/kernel/random/uuid >/stamp

FROM tiny
COPY --from=first /word /words /proof /stamp /marker /out/
COPY . /src
ENV SET=yes
USER app
WORKDIR /out
HEALTHCHECK CMD true
ENTRYPOINT ["cat"]
CMD ["word", "marker"]
"""


@pytest.fixture(scope="module")
def builder(area, cache, docker_template, lab):
    ramet = Ramet(area / "ramet", area / "builder", cache).copy_from(docker_template)
    ramet.configure(NO_POOL + OFFLINE.replace("none", "none\nallow = site.test")).lab = lab
    ramet("image", "import", "-", "--name", "tiny", input=tar(busybox()))
    yield ramet
    ramet.stop()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return give_to_user(folder)


def has_anywhere(folder, text):
    """Reads only the data of each file, since disks are sparse."""
    pack = ["tar", "-cS", "--exclude=images", "--exclude=*.sock", "-C", folder, "."]
    with subprocess.Popen(pack, stdout=subprocess.PIPE) as files:
        return subprocess.run(["grep", "-qaF", text], stdin=files.stdout).returncode == 0


@real
def test_a_real_dockerfile_is_built_cached_and_keeps_no_secret(builder, folder):
    ramet, secret = builder, os.urandom(16).hex()
    context = write(
        folder / "context",
        {
            "Dockerfile": DOCKERFILE.replace("\n", "\r\n").encode("utf-16"),
            ".dockerignore": "Dockerfile\n.*\n**/*.log\nbig\n!big/keep\n",
            **dict.fromkeys(("app.txt", "deep/a.log", "big/keep", "big/drop"), "one"),
            ".env": secret,
        },
    )
    image = Layout(folder / "layout").add("one", [*busybox(), entry("marker", b"private")])
    with registry(folder, "open") as address:
        skopeo(f"oci:{image}", f"docker://{address}/team/tiny")
    login = htpasswd(folder)
    with registry(give_to_user(folder), "private", lab=ramet.lab, auth=login) as address:
        write(folder / "docker", {"config.json": json.dumps({"auths": {address: {"auth": BASIC}}})})
        options = ["build", "-t", "app", "--secret", "id=token,env=TOKEN", context]
        options += ["--build-arg", f"BASE={address}/team/tiny"]
        env = {"TOKEN": secret, "DOCKER_CONFIG": str(folder / "docker")}
        first = ramet.run(*options, "--build-arg", "WORD=a b", env=env)
    assert (first.returncode, first.stdout) == (0, b"app\n"), first.stderr
    assert "RUN cat /proc" in first.stderr and "denied by policy" not in first.stderr

    def look(script):
        return ramet("run", "--from", "app", "--shell", script).split("\n")

    assert ramet("run", "--from", "app") == "a b\nprivate"
    assert look("echo $SET $(id -un) $PWD; cd /src; find . -type f | sort") == [
        *("yes app /out", "./app.txt", "./big/keep"),
    ]
    in_halves = f"{secret[:16]}''{secret[16:]}"  # since the history keeps these commands
    [stamp] = look(f"printf {in_halves} | sha256sum | cmp - proof && cat stamp")

    # Unchanged, or changed only in what is ignored: no sandbox starts.
    (context / "deep/a.log").write_text("two")
    again = ramet.run(*options, "--build-arg", "WORD=a b", env=env)
    assert (again.stdout, "starting" in again.stderr) == (b"app\n", False)

    # A file of the same size and time: the early steps come from the cache, and the file does not.
    before = (context / "app.txt").stat()
    (context / "app.txt").write_text("two")
    os.utime(context / "app.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    ramet(*options, "--build-arg", "WORD=a b", env=env)
    assert look("cat stamp /src/app.txt") == [stamp, "two"]

    # Another argument and target, on the same cache mount.
    ramet(*options, "--target", "first", env=env)
    assert look("cat /words; ls /src 2>/dev/null; true") == ["a b", "usual"]
    assert look(f"grep -rls {in_halves} /bin /etc /word*; ls /run") == ["lock", "ramet"]
    assert has_anywhere(ramet.home, stamp)
    assert not has_anywhere(ramet.home, secret) and secret not in first.stderr
    assert ramet("ls", "-q") == ""


@real
def test_steps_follow_the_policy_a_failure_is_named_and_a_changed_base_is_built_again(
    builder, folder
):
    ramet = builder
    dockerfile = f"""FROM moving
RUN grep 1 /v || {{ echo wrong version; exit 3; }}
RUN wget -qO /page site.test/hello && ! wget -qO- {ELSEWHERE}/hello
COPY ignored /
"""
    ramet("image", "import", "-", "--name", "moving", input=tar([*busybox(), entry("v", b"1")]))
    files = {".dockerignore": "ignored", "ignored": "", "Dockerfile.dockerignore": "other"}
    name = ramet("build", write(folder, files | {"Dockerfile": dockerfile}))
    layers = tar([*busybox(), entry("v", b"2")])
    ramet("image", "import", "-", "--name", "moving", "--replace", input=layers)
    failure = ramet.fails("build", folder)
    assert "wrong version" in failure and "exit code: 3" in failure.splitlines()[-1]
    assert ramet("run", "--from", name, "--", "cat", "/v", "/page", "/ignored") == "1hello"
    assert ramet("ls", "-q") == ""


@real
def test_a_build_that_adds_from_a_url_asks_that_url_again(builder, folder):
    write(folder, {"Dockerfile": "FROM scratch\nADD http://site.test/news /\n"})
    digests = set()
    for news in ("old", "newer"):
        write(builder.lab.folder / "www", {"news": news})
        digests.add(builder.json("build", folder)["digest"])
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({}, [], "Dockerfile"),
        ({"Dockerfile": " \n"}, [], "the Dockerfile is empty"),
        ({"Dockerfile": b"FROM x\nRUN caf\xe9"}, [], "line 2 is not UTF-8"),
        ({"Dockerfile": "FROM x", ".dockerignore": "a\n[b"}, [], "line 2 is not a proper pattern"),
        ({"Dockerfile": "FROM x"}, ["-t", "base"], "belongs to ramet's own image"),
        ({"Dockerfile": "FROM x"}, ["-t", "a/b"], "choose one with --tag"),
        ({"Dockerfile": "FROM x"}, ["--secret", "hunter2"], "--secret needs id=NAME"),
        ({"Dockerfile": "FROM x"}, ["--secret", "id=a,env=UNSET"], "UNSET is not set"),
        ({"Dockerfile": "FROM x"}, ["--secret", "id=../a,env=PATH"], "a secret's id"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(ramet, folder, files, options, cause):
    refusal = ramet.fails("build", write(folder, files), *options)
    assert cause in refusal and "hunter2" not in refusal and len(refusal.splitlines()) == 1
