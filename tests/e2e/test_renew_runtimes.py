"""The generators of Node, Java, Ruby, bash and Perl across a fork."""

import shutil
import subprocess
from pathlib import Path

import conda
import drawing
import packages
import pytest
from selection import in_shard

pytestmark = [pytest.mark.xdist_group("runtimes"), pytest.mark.native, pytest.mark.long]

GUEST = Path(__file__).with_name("guest")
NODE = "/opt/conda/bin/node"
PROBE = "/run/ramet/runtime/audit/probe"
EGD = "-Djava.security.egd=file:/dev/./urandom"
JAVA = "java -XX:TieredStopAtLevel=1"

PROGRAMS = {
    "node": f"sudo env -i {NODE} draw_node.mjs",
    "node with a seed": f"{NODE} --random-seed=7 draw_node.mjs seeded",
    "java": f"{JAVA} Draw seeded",
    "java with egd": f"sudo {JAVA} {EGD} Draw SHA1PRNG",
    "bash": "sudo bash draw.sh",
    "bash that drew often": "bash draw.sh worn",
    "bash that started slowly": "bash draw.sh late",
    "bash with a seed": "bash draw.sh seeded 42",
}


@pytest.fixture(scope="module")
def shared_home(module_home, tmp_path_factory):
    """The stage `runtimes`, and `node`, which adds the first Node that has randomUUIDv7."""
    work = tmp_path_factory.mktemp("programs")
    home = shutil.copytree(GUEST, work / "home")
    javac = conda.create(work / "jdk", ["openjdk=8"]) / "bin/javac"
    subprocess.run([javac, home / "Draw.java"], check=True)
    packages.install(module_home, "runtimes", ["openjdk-17-jre-headless", "ruby"], copy=home)
    shutil.rmtree(work)

    node = conda.copy_in(module_home.home.parent / "node", ["nodejs>=24.16,<25"])
    module_home("run", "--from", "runtimes", *node, "--commit", "node", "--", "true")
    return module_home


def test_children_differ_and_seeded_twins_are_equal(ramet):
    parent = ramet("create", "--from", "node")
    drawing.start(ramet, parent, PROGRAMS)
    children, draws = drawing.check_renewed(ramet, parent)
    assert {source.partition(":")[0] for source in draws} == set(PROGRAMS)
    assert {"node: randomUUIDv7", "java with egd: SecureRandom"} < set(draws)
    unsure = {found for found in drawing.outcomes(ramet, children[0]) if found[1] != "renewed"}
    assert unsure - {("Java's ThreadLocalRandom", "suspected")} == {
        ("Node's Math.random", "kept"),
        ("bash's $RANDOM", "kept"),
        ("Java's Random objects", "suspected"),
    }

    ramet("rm", parent, *children[1:])
    drawing.check_renewed(ramet, children[0], 2)


def test_control_they_repeat_without_renewal(ramet):
    parent = ramet("create", "--from", "node", "--no-runtime-hooks")
    programs = {name: PROGRAMS[name] for name in ("node", "java with egd", "bash")}
    drawing.start(ramet, parent, programs)
    assert drawing.check_control(ramet, parent) == set()


def test_nothing_is_added_to_nodes_environment_so_its_permission_model_works(ramet):
    script = f"env | grep -c ^NODE_ || {NODE} --permission -p 'crypto.randomUUID().length'"
    assert ramet("run", "--from", "node", "--", "sh", "-c", script) == "0\n36"


def test_a_sha1prng_that_may_have_a_deliberate_seed_is_neither_changed_nor_cloned(ramet):
    parent = ramet("create", "--from", "runtimes")
    drawing.start(ramet, parent, {"java": f"{JAVA} Draw seeded SHA1PRNG"})
    refusal = ramet.fails("fork", parent)
    assert "java (pid " in refusal and "SHA1PRNG" in refusal
    draws = drawing.ask(ramet, ramet("fork", parent, "-n", "2", "--allow-shared").split())
    assert drawing.repeating(draws) >= {"java: SHA1PRNG", "java: seeded SHA1PRNG"}


def test_what_cannot_be_told_from_a_deliberate_seed_is_kept_and_reported(ramet):
    parent = ramet("create", "--from", "runtimes")
    programs = {name: f"bash draw.sh {name}" for name in ("unused", "later", "subshell")}
    programs |= {"perl": f"perl {PROBE}.pl", "ruby": f"ruby --disable-gems {PROBE}.rb"}
    drawing.start(ramet, parent, programs)
    children = ramet.fork(parent, 2)
    repeating = drawing.repeating(drawing.ask(ramet, children))
    assert repeating == {"subshell: RANDOM", "perl: perl-rand", "ruby: ruby-rand"}
    assert drawing.outcomes(ramet, children[0]) > {
        ("bash's $RANDOM", "shared"),
        ("Perl's rand", "suspected"),
        ("Ruby's rand", "suspected"),
    }

    # `later` has now assigned RANDOM, after a renewal.
    assert "later: seeded" in drawing.repeating(drawing.ask(ramet, ramet.fork(children[0], 2)))


@pytest.mark.parametrize(
    ("command", "forks"),
    [
        pytest.param(f"{NODE} draw_node.mjs busy", 3, id="node"),
        pytest.param(f"{JAVA} Draw busy", 3, id="java"),
        pytest.param("bash draw.sh busy", 3, id="bash"),
        in_shard(7, f"{NODE} draw_node.mjs busy", 50, id="node, 50 forks"),
        in_shard(7, f"{JAVA} {EGD} Draw busy SHA1PRNG", 50, id="java with egd, 50 forks"),
        in_shard(6, f"{JAVA} Draw busy", 50, id="java, 50 forks"),
        in_shard(7, "bash draw.sh busy", 50, id="bash, 50 forks"),
    ],
)
def test_threads_in_tight_loops_repeat_nothing(ramet, command, forks):
    drawing.check_tight_loops(ramet, ramet("create", "--from", "node"), {"busy": command}, forks)


@pytest.mark.parametrize(
    ("spec", "command"),
    [
        *(
            in_shard(shard, f"nodejs={version}", "node draw_node.mjs", id=f"node {version}")
            for version, shard in {18: 1, 20: 2, 22: 3, 26: 4}.items()
        ),
        *(
            in_shard(
                shard, f"openjdk={version}", f"{JAVA} {EGD} Draw SHA1PRNG", id=f"jdk {version}"
            )
            for version, shard in {8: 1, 11: 2, 21: 3, 25: 4}.items()
        ),
        in_shard(
            1, "openjdk=25", f"{JAVA} -XX:+UseG1GC -XX:+UseCompactObjectHeaders Draw DRBG", id="G1"
        ),
    ],
)
def test_other_versions_are_renewed(ramet, folder, spec, command):
    parent = ramet("create", "--from", "runtimes", *conda.copy_in(folder, [spec]))
    drawing.start(ramet, parent, {"other": f"/opt/conda/bin/{command}"})
    drawing.check_renewed(ramet, parent, 2)
