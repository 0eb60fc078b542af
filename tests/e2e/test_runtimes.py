"""Generators inside processes that were running at the fork. Controls have the hooks off."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import packages
import pytest
from harness import eventually

# The stage takes a while to make, so one worker runs them all.
pytestmark = [pytest.mark.xdist_group("runtimes"), pytest.mark.native, pytest.mark.long]

GUEST = Path(__file__).with_name("guest")
PROGRAMS = {"python": ("python3", "draw.py"), "node": ("node", "draw.mjs")}


@pytest.fixture(scope="module")
def staged(module_home):
    packages.install(module_home, "runtimes", ["python3-numpy", "nodejs"], copy=GUEST)
    return module_home


@pytest.fixture
def ramet(staged):
    yield staged
    if sandboxes := staged("ls", "-q").split():
        staged("rm", *sandboxes)


def create(ramet, *options):
    return ramet("create", "--from", "runtimes", *options)


def draws_of(ramet, sandboxes, pid, line=1):
    """{generator: the values of all sandboxes}, from that line of the program's output."""

    def read(sandbox):
        lines = eventually(lambda: ramet("logs", sandbox, pid).split("\n")[line:], "draws", 240)
        return json.loads(lines[0])

    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(read, sandboxes))
    return {name: [value for one in outputs for value in one[name]] for name in outputs[0]}


def repeating(draws):
    return {name for name, values in draws.items() if len(set(values)) < len(values)}


def risks(ramet, sandbox):
    return {str(entry["pid"]): entry for entry in ramet.inspect(sandbox)["reseal"]["shared"]}


@pytest.mark.parametrize("runtime", PROGRAMS)
def test_8_children_their_parent_and_forks_of_forks_all_differ(ramet, runtime):
    parent = create(ramet)
    pid = ramet.background(parent, *PROGRAMS[runtime])
    children = ramet.fork(parent, 8)
    first = draws_of(ramet, [parent, *children], pid)
    assert len(first) >= 12
    assert repeating(first) == set()
    assert risks(ramet, children[0])[pid]["risk"] == "covered"

    ramet("rm", parent, *children[1:])
    second = draws_of(ramet, [children[0], *ramet.fork(children[0], 2)], pid, line=2)
    assert repeating({name: first[name] + values for name, values in second.items()}) == set()


@pytest.mark.parametrize("runtime", PROGRAMS)
def test_control_every_generator_repeats_with_the_hooks_off(ramet, runtime):
    parent = create(ramet, "--no-runtime-hooks")
    pid = ramet.background(parent, *PROGRAMS[runtime], "step")
    children = ramet.fork(parent, 2)
    draws = draws_of(ramet, children, pid)
    assert len(repeating(draws)) == len(draws) >= 12
    assert risks(ramet, children[0])[pid]["risk"] == "cryptographic"
    assert "ramet/runtime" not in ramet.sh(children[0], "env")


@pytest.mark.slow
def test_a_deliberate_seed_gives_every_child_the_sequence_of_an_unhooked_python(ramet):
    parent = create(ramet)
    pid = ramet.background(parent, "python3", "seeded.py")
    unhooked = ramet("exec", parent, "--", "python3", "-E", "seeded.py", "now")
    assert "default_rng(1)" in unhooked
    for one in (parent, *ramet.fork(parent, 2)):
        assert ramet("wait", one, pid) == unhooked


def test_a_process_is_covered_or_reported_however_it_was_started(ramet):
    program = (
        "import os, random, ssl, time\n"
        "generation = lambda: open('/run/ramet/generation', 'rb').read()\n"
        "seen, _ = generation(), ssl.RAND_bytes(1)\n"
        "print('ready', os.getpid(), flush=True)\n"
        "while generation() == seen: time.sleep(0.2)\n"
        "print(random.random(), ssl.RAND_bytes(8).hex())"
    )
    starters = {
        "bash -l": ("bash", "-lc", 'exec "$@"', "bash"),
        "sudo -E": ("sudo", "-E", "env", "PYTHONPATH=/run/ramet/runtime/python"),
        "sudo": ("sudo",),
        "env -i": ("env", "-i"),
    }
    parent = create(ramet)
    pids = {
        name: ramet.background(parent, *argv, "python3", "-c", program)
        for name, argv in starters.items()
    }
    children = ramet.fork(parent, 2)
    report = risks(ramet, children[0])
    seen = {}
    for name, pid in pids.items():
        first, second = (ramet("wait", child, pid).split() for child in children)
        seen[name] = report[first[1]]["risk"], first[2] == second[2], first[3] == second[3]
    assert seen == {
        "bash -l": ("covered", False, False),
        "sudo -E": ("covered", False, False),
        "sudo": ("cryptographic", True, True),
        "env -i": ("cryptographic", True, True),
    }


@pytest.mark.slow
def test_the_images_own_sitecustomize_runs_also_in_a_virtual_environment(ramet):
    sandbox = create(ramet)
    show = "import sys, sitecustomize as s; print(s.__file__, '_ramet' in sys.modules, sys.path)"
    assert "sitecustomize" in ramet.sh(sandbox, "ls /run/ramet/runtime/python/__pycache__")
    ramet.sh(sandbox, "python3 -m venv --without-pip venv; mkdir own; touch own/sitecustomize.py")
    for python in ("python3", "venv/bin/python"):
        file, hooked, path = ramet.sh(sandbox, f'{python} -c "{show}"').split(" ", 2)
        assert (file, hooked) == ("/usr/lib/python3.11/sitecustomize.py", "True")
        assert ramet.sh(sandbox, f'{python} -E -c "{show}"') == f"{file} False {path}"

    ramet.root(sandbox, "rm /usr/lib/python3.11/sitecustomize.py")
    quiet = ramet.run("exec", sandbox, "--", "python3", "-c", "print(1)")
    assert (quiet.stdout, quiet.stderr) == (b"1\n", "")
    ramet.sh(sandbox, "touch venv/lib/python3.11/site-packages/sitecustomize.py")
    assert ramet.sh(sandbox, f'venv/bin/python -c "{show}"').startswith("/home/user/venv/")
    own = ramet.sh(sandbox, f'python3 -c "{show}"', "-e", "PYTHONPATH=/home/user/own")
    assert own.startswith("/home/user/own/sitecustomize.py True")


def test_a_python_that_fails_the_self_test_runs_unhooked_and_is_reported(ramet):
    # A state that is not where this generator keeps it stands for another layout.
    other = (
        "import _random; _random.Random = type('Random', (_random.Random,),"
        " {'getstate': lambda self: (7,) * 625})"
    )
    parent = create(ramet)
    ramet.root(parent, f'echo "{other}" >/usr/lib/python3/dist-packages/other.pth')
    program = "import random; random.seed(1); print('ready', random.random(), flush=True); input()"
    pid = ramet.background(parent, "sh", "-c", f'sleep 999 | python3 -c "{program}"')
    assert ramet("logs", parent, pid) == "ready 0.13436424411240122"
    report = risks(ramet, ramet.fork(parent)[0]).values()
    [python] = [entry for entry in report if entry["command"] == "python3"]
    assert python["risk"] == "repeats"
    assert "self-test" in python["what"]


def test_the_images_openssl_policy_stays_in_force(ramet):
    sandbox = create(ramet)
    show = "openssl ciphers -s -tls1_2; openssl list -random-generators"
    assert ramet.sh(sandbox, show).split("\n")[0].count(":") > 5
    ramet.root(
        sandbox,
        "printf '[openssl_init]\\nssl_conf=a\\n[a]\\nsystem_default=b\\n"
        "[b]\\nCipherString=AES128-SHA\\n' >>/etc/ssl/openssl.cnf",
    )
    ciphers, generators = ramet.sh(sandbox, show).split("\n", 1)
    assert "ramet" in generators
    python = "import ssl; ssl.RAND_bytes(1); print(open('/proc/self/maps').read())"
    assert "ramet-openssl.so" in ramet("exec", sandbox, "--", "python3", "-c", python)
    assert ciphers == ramet.sh(sandbox, f"unset OPENSSL_CONF; {show}").split("\n")[0]
    assert ciphers == "AES128-SHA"


@pytest.mark.slow
def test_pip_openssl_and_curl_behave_as_before(ramet):
    sandbox = create(ramet)
    ramet.sh(
        sandbox,
        """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
            -subj /CN=localhost -keyout key.pem -out cert.pem 2>/dev/null
        mkdir -p tiny-1.dist-info; echo 'print("installed")' >tiny.py
        printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' >tiny-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' >tiny-1.dist-info/WHEEL
        touch tiny-1.dist-info/RECORD
        python3 -m zipfile -c tiny-1-py3-none-any.whl tiny.py tiny-1.dist-info""",
    )
    server = "s_server -accept 127.0.0.1:8443 -key key.pem -cert cert.pem -WWW"
    ramet.background(sandbox, "openssl", *server.split(), ready="ACCEPT")
    child = ramet.fork(sandbox)[0]
    script = """mkdir new; cd new
        curl -sSO --cacert ../cert.pem https://localhost:8443/tiny-1-py3-none-any.whl
        pip install -q --no-index --no-compile --user ./*.whl; python3 -c 'import tiny'"""
    assert ramet.sh(child, script) == "installed"


def test_the_generation_file_of_aws_lc_counts_forks(ramet):
    program = (
        "import mmap, os, time\n"
        "number = mmap.mmap(os.open('/dev/sysgenid', os.O_RDONLY), 4, prot=mmap.PROT_READ)\n"
        "seen = number[:]\n"
        "print('ready', flush=True)\n"
        "while os.uname().nodename == os.environ['PARENT']: time.sleep(0.1)\n"
        "print(number[:] != seen)"
    )
    parent = create(ramet)
    pid = ramet.background(parent, "env", f"PARENT={parent}", "python3", "-c", program)
    assert ramet("wait", ramet.fork(parent)[0], pid) == "ready\nTrue"
    assert "sysgenid" not in ramet.sh(create(ramet, "--no-runtime-hooks"), "ls /dev")


@pytest.mark.slow
def test_cpythons_own_tests_pass(ramet):
    packages.install(ramet, "tested", ["libpython3.11-testsuite"])
    tests = ("python3", "-m", "test", "test_random", "test_tempfile", "test_secrets")
    assert "Tests result: SUCCESS" in ramet("run", "--from", "tested", "--", *tests)


@pytest.mark.slow
@pytest.mark.alone
def test_the_audit_has_a_row_for_each_runtime_and_java_outlasts_its_buffer(ramet):
    packages.install(ramet, "java", ["python3-numpy", "nodejs", "openjdk-17-jre-headless"])
    report = ramet.json("audit", "-n", "3", "--from", "java")
    rows = [row for row in report["rows"] if row["source"].startswith("running")]
    assert report["ok"] is True
    assert len(rows) == 12
    for row in rows:
        assert (row["promised"], row["distinct"]) == (True, 3), row
        assert row["control_distinct"] < 3, row

    # Java keeps what it has read until the wall clock has passed that time, so a guest whose clock
    # was ahead is the hard case.
    probe = "while sleep 0.5; do [ -e go ] && echo && rm go; done | java -Xint -cp $0 Probe"
    for options, distinct in (((), 2), (("--no-runtime-hooks",), 1)):
        parent = ramet("create", "--from", "java", *options)
        ramet.root(parent, f"date -s @{int(time.time()) + 3600}; touch /home/user/go")
        pid = ramet.background(parent, "sh", "-c", probe, "/run/ramet/runtime/audit", ready="end")
        draws = set()
        for child in ramet.fork(parent, 2):
            ramet.sh(child, "touch go")
            eventually(lambda at=(child, pid): ramet("logs", *at).count("end") == 2, "a draw")
            draws.add(ramet("logs", child, pid))
        assert len(draws) == distinct
