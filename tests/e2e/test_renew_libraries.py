"""The generators of compiled code across a fork: crypto libraries, SQLite, Rust and Go."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import conda
import drawing
import packages
import pytest
from selection import in_shard

pytestmark = [pytest.mark.xdist_group("libraries"), pytest.mark.native, pytest.mark.long]

GUEST = Path(__file__).with_name("guest")
LIBRARIES = "libcrypto.so.3 libgnutls.so.30 libnss3.so libgcrypt.so.20 libbsd.so.0"

# The root has no /proc, /dev or glibc, and the program has the process id 1 there.
CONTAINED = "sudo unshare -pf chroot --userspec=99:99 alone"
PROGRAMS = {
    "libraries": f"sudo env -i ./draw_keys {LIBRARIES}",
    "static": f"{CONTAINED} /draw_static libcrypto",
    "musl": f"{CONTAINED} /draw_musl /libcrypto.so.1.1",
    "openssl 1.1.1": "sudo ./draw_keys ./libcrypto.so.1.1",
    "pages": "./draw_pages",
    "wheel": "sudo PYTHONPATH=wheel python3 draw_keys.py",
    "rust": "sudo ./draw_rust",
    "go": f"{CONTAINED} /draw_go",
    "sqlite": "./draw_sqlite",
    "sqlite with a seed": "./draw_sqlite seeded",
}
MAY_DIFFER = (
    r"(gnutls_rnd|DRBG_generate) . in a new thread|gcry_randomize|^go: (?!seeded)"
    r"|so\.1\.1 RAND_\w*bytes"
)
BUSY = {
    "libraries": f"./draw_keys busy {LIBRARIES}",
    "musl": "alone/lib/ld-musl-x86_64.so.1 alone/draw_musl busy alone/libcrypto.so.1.1",
    "rust": "./draw_rust busy",
    "go": "alone/draw_go busy",
    "sqlite": "./draw_sqlite busy",
}


def fetch_libraries(home, work):
    """Builds that Debian lacks: old OpenSSLs, one for musl, and those inside wheels."""
    for version, name in (("1.1.1", "libcrypto.so.1.1"), ("1.0.2", "libcrypto.so.1.0.0")):
        shutil.copy(conda.create(work / version, [f"openssl={version}"]) / "lib" / name, home)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--target"]
    # Wheels for later musls have relocations that Debian's cannot load.
    musl = ["--no-deps", "--platform", "musllinux_1_1_x86_64", "--python-version", "3.12"]
    subprocess.run([*pip, home / "wheel", "cryptography", "awscrt"], check=True)
    subprocess.run([*pip, work / "musl", *musl, "psycopg-binary"], check=True)
    [library] = (work / "musl").glob("*.libs/libcrypto-*")
    shutil.copy(library, home / "alone/libcrypto.so.1.1")
    shutil.copy("/lib/ld-musl-x86_64.so.1", home / "alone/lib")


def build_programs(home, work):
    """All are stripped."""
    tools = conda.create(work / "tools", ["rust", "go-nocgo"]) / "bin"
    env = os.environ | {"PATH": f"{os.environ['PATH']}:{tools}", "GOCACHE": str(work / "go")}
    rust = shutil.copytree(GUEST / "draw_rust", work / "rust")
    cc = ["cc", "-O2", "-s", "-o"]
    static = ["-static", "-DSTATIC_OPENSSL", "-lcrypto"]
    go = [tools / "go", "-C", "draw_go", "build", "-buildvcs=false", "-ldflags=-s"]
    for command in (
        [*cc, home / "draw_keys", "draw_keys.c"],
        [*cc, home / "alone/draw_static", "draw_keys.c", *static],
        ["musl-gcc", *cc[1:], home / "alone/draw_musl", "draw_keys.c"],
        [*cc, home / "draw_pages", "draw_pages.c"],
        [*cc, home / "draw_sqlite", "draw_sqlite.c", "-lsqlite3"],
        [*go, "-o", home / "alone/draw_go"],
        [tools / "cargo", "build", "-q", "--release", "--manifest-path", rust / "Cargo.toml"],
    ):
        subprocess.run(command, cwd=GUEST, env=env | {"RUSTC": tools / "rustc"}, check=True)
    shutil.copy(rust / "target/release/draw_rust", home)
    shutil.copy(GUEST / "draw_keys.py", home)


@pytest.fixture(scope="module")
def shared_home(module_home, tmp_path_factory):
    work = tmp_path_factory.mktemp("programs")
    (work / "home/alone/lib").mkdir(parents=True)
    fetch_libraries(work / "home", work)
    build_programs(work / "home", work)
    packages.install(module_home, "libraries", ["libnss3", "libbsd0"], copy=work / "home")
    shutil.rmtree(work)
    return module_home


def test_children_differ_and_seeded_twins_are_equal(ramet):
    parent = ramet("create", "--from", "libraries")
    drawing.start(ramet, parent, PROGRAMS)
    children, draws = drawing.check_renewed(ramet, parent)
    assert {source.partition(":")[0] for source in draws} == set(PROGRAMS)
    assert {"wheel: X25519", "rust: seeded StdRng", "go: seeded NewChaCha8"} < set(draws)
    assert {outcome for _, outcome in drawing.outcomes(ramet, children[0])} == {"renewed", "kept"}

    ramet("rm", parent, *children[1:])
    drawing.check_renewed(ramet, children[0], 2)


def test_control_they_repeat_without_renewal(ramet):
    parent = ramet("create", "--from", "libraries", "--no-runtime-hooks")
    drawing.start(ramet, parent, PROGRAMS)
    differing = drawing.check_control(ramet, parent)

    # Some draws take a new seed or mix in a timer, and Go's depend on how threads were scheduled.
    assert [one for one in differing if not re.search(MAY_DIFFER, one)] == []
    assert not differing >= {"go: an old thread", "go: a new thread", "go: math/rand"}


def test_an_openssl_that_cannot_be_renewed_refuses_the_fork(ramet):
    parent = ramet("create", "--from", "libraries")
    drawing.start(ramet, parent, {"old": "./draw_keys ./libcrypto.so.1.0.0"})
    message = ramet.fails("fork", parent)
    assert "draw_keys (pid " in message and "OpenSSL before 1.1.1" in message

    children = ramet("fork", parent, "-n", "2", "--allow-shared").split()
    assert ("OpenSSL before 1.1.1", "shared") in drawing.outcomes(ramet, children[0])
    assert drawing.repeating(drawing.ask(ramet, children))


@pytest.mark.parametrize("forks", [5, in_shard(5, 50)])
def test_threads_in_tight_loops_repeat_nothing(ramet, forks):
    programs = {name: f"nice -n 19 {command}" for name, command in BUSY.items()}
    drawing.check_tight_loops(ramet, ramet("create", "--from", "libraries"), programs, forks)
