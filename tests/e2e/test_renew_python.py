"""Python's generators across a fork, and the injection of the hook that lists them."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import conda
import drawing
import packages
import pytest
from harness import eventually
from selection import in_shard

# The stage takes a while to make, so one worker runs them all.
pytestmark = [pytest.mark.xdist_group("python"), pytest.mark.native, pytest.mark.long]

GUEST = Path(__file__).with_name("guest")
DRAW = "/home/user/draw_python.py"
LOADER = "/lib64/ld-linux-x86-64.so.2"

# Debian's python3 holds the interpreter itself. This one has it in libpython, as Docker's has.
EMBEDDING = (
    b"int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"
)

# It has process ids of its own, and neither /proc nor /run/ramet.
BIND_ROOT = "import ctypes; assert ctypes.CDLL(None).mount(b'/', b'/mnt', None, 4096, None) == 0"
CONTAINER = shlex.join(
    [
        "sudo",
        "unshare",
        "-mpf",
        "sh",
        "-c",
        f'python3 -c "{BIND_ROOT}" && chroot /mnt python3 {DRAW}',
    ]
)
STARTS = {
    "numpy": f"sudo env -i python3 {DRAW} numpy",
    "seeds": f"python3 {DRAW} numpy seeded",
    "login": f"bash -lc 'PYTHONPATH=src python3 {DRAW} os.fork'",
    "isolated": f"python3 -I -S {DRAW}",
    "venv": f"python3 -m venv --without-pip venv && venv/bin/python {DRAW}",
    "container": CONTAINER,
    "libpython": f"./embedding {DRAW}",
    "seccomp": f"python3 filtered.py ./embedding {DRAW}",
}

# The hook's code is the only executable memory in a Python that has no name.
IS_HOOKED = "print(any(line.split()[1::4] == ['r-xp'] for line in open('/proc/self/maps')))"
SHOW_HOOKED = f'-I -S -c "{IS_HOOKED}"'


@pytest.fixture(scope="module")
def shared_home(module_home):
    with tempfile.TemporaryDirectory() as temporary:
        home = shutil.copytree(GUEST, Path(temporary) / "home")
        build = ["cc", "-xc", "-", "-o", home / "embedding", "-lpython3.11"]
        subprocess.run(build, input=EMBEDDING, check=True)
        wanted = ["python3-numpy", "libpython3.11", "strace"]
        packages.install(module_home, "python", wanted, copy=home)
    return module_home


@pytest.fixture
def sandbox(ramet):
    return ramet("create", "--from", "python")


def findings(entry):
    """{(generator, outcome): reason} for all that makes no keys."""
    ordinary = (one for one in entry["generators"] if not one["keys"])
    return {(one["generator"], one["outcome"]): one["reason"] for one in ordinary}


def findings_by_pid(ramet, sandbox):
    return {str(entry["pid"]): findings(entry) for entry in drawing.report(ramet, sandbox)}


def test_children_differ_and_seeds_are_kept_however_python_was_started(ramet, sandbox):
    drawing.start(ramet, sandbox, STARTS)
    children, first = drawing.check_renewed(ramet, sandbox)
    assert {source.partition(":")[0] for source in first} == set(STARTS)
    assert {"numpy: numpy global", "seeds: seeded random", "container: random"} < set(first)

    report = [entry for entry in drawing.report(ramet, children[0]) if findings(entry)]
    assert len(report) >= len(STARTS)
    assert {entry["risk"] for entry in report} == {"covered"}
    assert {found for entry in report for found in findings(entry)} == {
        (name, outcome) for name in ("Python's random", "NumPy") for outcome in ("renewed", "kept")
    }

    ramet("rm", sandbox, *children[1:])
    _, second = drawing.check_renewed(ramet, children[0], 2)
    unseeded = set(first) - drawing.seeded(first)
    assert (
        drawing.repeating({source: first[source] + second[source] for source in unseeded}) == set()
    )


def test_control_all_repeats_with_the_hooks_off_and_seeds_give_the_same_values(ramet, sandbox):
    programs = {"plain": f"python3 {DRAW}", "seeds": STARTS["seeds"]}
    control = ramet("create", "--from", "python", "--no-runtime-hooks")
    drawing.start(ramet, control, programs)
    children = ramet.fork(control, 2)
    unhooked = drawing.ask(ramet, children)
    assert drawing.repeating(unhooked) == set(unhooked)
    reported = findings_by_pid(ramet, children[0]).values()
    assert {outcome for found in reported for _, outcome in found} == {"shared"}
    assert ramet.sh(children[0], f"python3 {SHOW_HOOKED}; pgrep ramet-inject || :") == "False"

    drawing.start(ramet, sandbox, {"seeds": STARTS["seeds"]})
    hooked = drawing.ask(ramet, ramet.fork(sandbox))
    assert len(drawing.seeded(hooked)) > 20
    for source in drawing.seeded(hooked):
        assert hooked[source] == unhooked[source][:1], source


def test_a_python_that_the_hook_does_not_serve_runs_and_is_reported_as_shared(ramet, sandbox):
    # A state that is not where this generator keeps it stands for another layout.
    other_layout = (
        "import _random; _random.Random = type('Random', (_random.Random,),"
        " {'getstate': lambda self: (7,) * 625})"
    )
    second = "import _xxsubinterpreters as s; s.run_string(kept := s.create(), 'import random')"
    cases = {
        "under a debugger": ("strace", "-o/dev/null", "-eexit", "python3", ""),
        "has no hook": (LOADER, "/usr/bin/python3", ""),
        "self-test": ("python3", other_layout),
        "subinterpreter": ("python3", second),
    }
    program = (
        "import os, random, time\n"
        "print(os.getpid(), random.Random(1).random(), 'ready', flush=True); time.sleep(999)"
    )
    pids = {}
    for reason, (*argv, prelude) in cases.items():
        command = ramet.background(sandbox, *argv, "-c", f"{prelude}\n{program}")
        pids[reason], value, _ = ramet("logs", sandbox, command).split()
        assert value == "0.13436424411240122"

    report = {str(entry["pid"]): entry for entry in drawing.report(ramet, ramet.fork(sandbox)[0])}
    for reason, pid in pids.items():
        assert report[pid]["risk"] == "repeats"
        assert reason in report[pid]["what"]
        if reason != "subinterpreter":
            assert ("Python's random", "renewed") not in findings(report[pid])


def test_the_hook_changes_nothing_of_a_pythons_surroundings(ramet, sandbox):
    assert "PYTHON" not in ramet.sh(sandbox, "env")
    show = (
        "import random, sys, sitecustomize as s;"
        " print(s.__file__, sys.path, sorted(sys.modules), len(sys.meta_path))"
    )
    hooked = ramet.run("exec", sandbox, "--", "python3", "-c", show)
    assert hooked.stdout.startswith(b"/usr/lib/python3.11/sitecustomize.py ")
    unhooked = ramet.run("exec", sandbox, "--", LOADER, "/usr/bin/python3", "-c", show)
    assert (hooked.stdout, hooked.stderr) == (unhooked.stdout, "")

    ramet.root(sandbox, "install -m 4755 /usr/bin/python3 /usr/bin/setuid")
    as_root = f'setuid -I -S -c "import posix; print(posix.geteuid()); {IS_HOOKED}"'
    assert ramet.sh(sandbox, as_root) == "0\nTrue"

    forbidden = "import mmap; mmap.mmap(-1, 1, prot=mmap.PROT_EXEC)"
    filtered = f"python3 filtered.py python3 -c '{forbidden}' || kill -l $?"
    assert ramet.sh(sandbox, filtered) == "SYS"


def test_a_flood_of_execs_leaves_no_python_unhooked_and_no_thread_behind(ramet, sandbox):
    threads = "ls /proc/$(pgrep ramet-inject)/task | wc -l"
    idle = ramet.sh(sandbox, threads)
    script = f"""for i in $(seq 200); do /bin/true; done &
        for i in $(seq 20); do ./embedding -V >/dev/null & kill -KILL $!; done
        for i in $(seq 8); do python3 {SHOW_HOOKED} & ./embedding {SHOW_HOOKED} & done
        wait"""
    assert ramet.sh(sandbox, script).split() == ["True"] * 16
    eventually(lambda: ramet.sh(sandbox, threads) == idle, "the injector's threads to end")


def test_signals_debuggers_and_forks_reach_a_python_in_mid_injection(ramet, sandbox):
    def status(pid, field):
        return ramet.sh(sandbox, f"grep ^{field}: /proc/{pid}/status").split()[1]

    def hold(name):
        """The loader waits for a library that is a FIFO, and the injector for the loader."""
        script = f"mkfifo {name}; LD_PRELOAD=./{name} exec ./embedding {SHOW_HOOKED} 2>/dev/null"
        pid = ramet("exec", sandbox, "-d", "--", "sh", "-c", script)
        eventually(lambda: status(pid, "TracerPid") != "0", "the injector to attach")
        return pid

    def release(where, name, pid):
        ramet.sh(where, f": >{name}")
        return ramet("wait", where, pid)

    pid = hold("forked")
    for one in (*ramet.fork(sandbox), sandbox):
        assert release(one, "forked", pid) == "True"

    pid = hold("ended")
    ramet.sh(sandbox, f"kill -TERM {pid}")
    assert ramet.run("wait", sandbox, pid).returncode == 128 + 15

    pid = hold("stopped")
    ramet.sh(sandbox, f"kill -STOP {pid}")
    eventually(lambda: status(pid, "State") == "T", "the stop")
    ramet.background(sandbox, "sh", "-c", f"strace -p {pid} 2>&1", ready="SIGSTOP", user="root")
    ramet.sh(sandbox, f"kill -CONT {pid}")
    assert release(sandbox, "stopped", pid) == "False"

    pid = hold("abandoned")
    ramet.root(sandbox, "kill -KILL $(pgrep ramet-inject)")
    assert release(sandbox, "abandoned", pid) == "False"
    assert ramet.sh(sandbox, f"python3 {SHOW_HOOKED}") == "True"


def test_a_hook_that_comes_late_reports_what_was_imported_before_it(ramet, sandbox):
    program = (
        "import os, random, time\n"
        "random.seed(1); print('ready', flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.1)\n"
        "import json; print('imported', flush=True)\n"
        "while os.path.exists('go'): time.sleep(0.1)\n"
        "print(random.random())"
    )
    ramet.root(sandbox, "kill -STOP $(pgrep ramet-inject)")
    pid = ramet.background(sandbox, "python3", "-c", program)
    ramet.root(sandbox, "kill -CONT $(pgrep ramet-inject)")
    eventually(
        lambda: ramet.sh(sandbox, f"grep -c 'r-xp.* 0 *$' /proc/{pid}/maps || :") == "1", "it"
    )
    before = findings_by_pid(ramet, ramet.fork(sandbox)[0])[pid]
    assert list(before) == [("Python's generators", "shared")]
    assert "has not run yet" in before["Python's generators", "shared"]

    ramet.sh(sandbox, "touch go")
    eventually(lambda: "imported" in ramet("logs", sandbox, pid), "the import")
    [child] = ramet.fork(sandbox)
    assert list(findings_by_pid(ramet, child)[pid]) == [("Python's random", "shared")]
    ramet.sh(child, "rm go")
    assert ramet("wait", child, pid).split()[-1] == "0.13436424411240122"


@pytest.mark.parametrize("forks", [3, in_shard(6, 50)])
def test_threads_in_tight_loops_repeat_nothing(ramet, sandbox, forks):
    drawing.check_tight_loops(ramet, sandbox, {"busy": f"python3 {DRAW} numpy busy"}, forks)


@pytest.mark.shard(6)
def test_cpythons_and_numpys_own_tests_pass(ramet):
    wanted = ["libpython3.11-testsuite", "python3-numpy", "python3-pytest", "python3-hypothesis"]
    packages.install(ramet, "tested", wanted)
    sandbox = ramet("create", "--from", "tested")
    tests = "python3 -m test test_random test_tempfile test_secrets"
    assert "Tests result: SUCCESS" in ramet.sh(sandbox, tests)
    chosen = "test_direct or test_seed_sequence or TestSeed or TestSetState"
    tests = f"python3 -m pytest -q -p no:cacheprovider --pyargs numpy.random -k '{chosen}'"
    assert " passed" in ramet.sh(sandbox, tests)


@pytest.mark.parametrize(
    ("specs", "library"),
    [
        in_shard(5, ["python=3.9", "numpy=1.20"], "numpy", id="3.9"),
        in_shard(6, ["python=3.10", "numpy=1.26"], "numpy", id="3.10"),
        in_shard(7, ["python=3.11", "numpy=2.0"], "numpy", id="3.11"),
        in_shard(4, ["python=3.12", "numpy=2.2"], "numpy", id="3.12"),
        in_shard(5, ["python=3.13", "numpy"], "numpy", id="3.13"),
        in_shard(6, ["python=3.14", "numpy"], "numpy", id="3.14"),
        in_shard(7, ["python=3.15", "numpy"], "numpy", id="3.15"),
        pytest.param(["python=3.13", "pytorch=*=cpu_generic*"], "torch", id="torch"),
    ],
)
def test_each_version_is_renewed_and_keeps_its_seeds(ramet, folder, specs, library):
    parent = ramet("create", "--from", "python", *conda.copy_in(folder, specs))
    command = f"/opt/conda/bin/python {DRAW} {library}"
    drawing.start(ramet, parent, {"sudo": f"sudo env -i {command}"})
    drawing.start(ramet, parent, {"seeds": f"{command} seeded"})
    children, _ = drawing.check_renewed(ramet, parent)
    reported = findings_by_pid(ramet, children[0]).values()
    assert {found for one in reported for found in one} == {
        (name, outcome)
        for name in ("Python's random", {"numpy": "NumPy", "torch": "PyTorch"}[library])
        for outcome in ("renewed", "kept")
    }


@pytest.mark.parametrize(
    "specs",
    [
        in_shard(5, ["python=3.8"], id="3.8"),
        in_shard(6, ["python=3.14", "python-freethreading"], id="free-threaded"),
    ],
)
def test_an_older_or_free_threaded_python_repeats_and_is_reported(ramet, folder, specs):
    parent = ramet("create", "--from", "python", *conda.copy_in(folder, specs))
    drawing.start(ramet, parent, {"other": f"/opt/conda/bin/python {DRAW}"})
    children = ramet.fork(parent, 2)
    assert "other: random" in drawing.repeating(drawing.ask(ramet, children))
    reported = findings_by_pid(ramet, children[0]).values()
    assert [list(found) for found in reported if found] == [[("Python's generators", "shared")]]
