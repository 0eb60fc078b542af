"""What `make install` and `make deb` give, once the checkout is gone."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import NO_POOL, USER, Ramet, eventually, give_to_user, is_alive

ROOT = Path(__file__).parent.parent.parent
COMPLETE = 'source "$0"; COMP_LINE=$2 COMP_POINT=${#2}; _ramet "$1" "$3"; echo "${COMPREPLY[@]}"'


def tool(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(folder):
    return [path for path in folder.rglob("*") if not path.is_dir()]


def dpkg(root, *arguments):
    forced = "--force-not-root,script-chrootless,depends,bad-path"
    tool("dpkg", f"--root={root}", f"--log={root}/log", forced, *arguments)


def use(prefix, cache, folder):
    ramet = Ramet(prefix / "bin/ramet", folder / f"home-{prefix.name}", cache)
    try:
        parent = ramet("create")
        ramet.sh(parent, "echo kept >note")
        draws = {ramet.sh(child, "cat note /etc/machine-id") for child in ramet.fork(parent, 2)}
        assert [draw.split()[0] for draw in draws] == ["kept", "kept"]
    finally:
        ramet.stop()
    [page] = prefix.glob("share/man/man1/ramet.1*")
    shown = subprocess.run(["man", "--warnings", page], capture_output=True, text=True)
    assert "ramet image import" in shown.stdout and "--copy-out" in shown.stdout
    assert not shown.stderr


@pytest.mark.shard(3)
@pytest.mark.native
def test_a_fresh_clone_installs_and_packages(template, cache, folder):
    clone, prefix, root = folder / "clone", folder / "my prefix", folder / "root"
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    tool("git", "clone", "-q", ROOT, clone)
    tool(
        "make",
        "install",
        "deb",
        f"PREFIX={prefix}",
        "MESON_FLAGS=-Ddebug=false",
        cwd=clone,
        env=plain,
    )
    [package] = (Path(shutil.copy(one, folder)) for one in clone.glob("build/*.deb"))
    shutil.rmtree(clone)

    use(prefix, cache, folder)
    assert f'"{prefix}/bin/ramet"' in (prefix / "share/ramet/apparmor-profile").read_text()
    tool("make", "uninstall", f"PREFIX={prefix}", cwd=ROOT, env=plain)
    assert not [path for path in files_in(prefix) if "share/doc" not in str(path)]

    assert "Inst ramet" in tool("apt-get", "--simulate", "install", package)
    for needed in ("var/lib/dpkg", "etc/apparmor.d/abi/4.0"):
        (root / needed).mkdir(parents=True)
    dpkg(root, "--install", package)
    link = root / "etc/apparmor.d/usr.bin.ramet"
    assert '"/usr/bin/ramet"' in Path(f"{root}{link.readlink()}").read_text()
    assert '"/usr/bin/ramet" serve' in (root / "usr/lib/systemd/user/ramet.service").read_text()
    use(root / "usr", cache, folder)
    dpkg(root, "--remove", "ramet")
    assert not files_in(root / "usr") and not link.is_symlink()


@pytest.mark.parametrize(
    ("libc", "supported"),
    [
        pytest.param("2.31-13+deb11u11", False, id="Debian 11"),
        pytest.param("2.35-0ubuntu3.8", False, id="Ubuntu 22.04"),
        pytest.param("2.36-9+deb12u10", True, id="Debian 12"),
        pytest.param("2.39-0ubuntu8.4", True, id="Ubuntu 24.04"),
    ],
)
def test_a_host_that_is_too_old_is_refused_before_sudo_runs(tmp_path, libc, supported):
    """The stubs describe an ordinary user on a host with this libc and no other package."""
    stubs = {
        "dpkg-query": f'case "$*" in *libc-bin) printf {libc} ;; esac',
        "id": "echo 1000",
        "sudo": f'echo "$*" >>{tmp_path}/as-root',
    }
    for name, script in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    result = subprocess.run(
        [ROOT / "scripts/install-packages.sh", "build", "run"],
        env={"PATH": f"{tmp_path}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    if supported:
        assert result.returncode == 0, result.stderr
        assert "qemu-system-x86" in (tmp_path / "as-root").read_text()
    else:
        assert result.returncode == 1
        assert "too old for ramet" in result.stderr and "Ubuntu 22.04" in result.stderr
        assert not (tmp_path / "as-root").exists()


def test_completion_knows_commands_options_and_names(ramet, new_home):
    def offered(line, home=ramet):
        last = line.replace(":", " ").split(" ")[-1]
        script = ROOT / "packaging/completion.bash"
        return tool("bash", "-c", COMPLETE, script, home.binary, line, last, env=home.env).split()

    sandbox = ramet("create", "--name", "work")
    ramet("snapshot", "create", sandbox, "saved:v1", "--disk-only")
    expected = {
        "ramet s": ["stats", "ssh", "ssh-config", "snapshot", "setup", "serve", "shutdown"],
        "ramet image ": ["import", "export", "ls", "rm"],
        "ramet rollback work saved:": ["v1"],
        "ramet fork work --s": ["--strict"],
        "ramet exec -u root ": ["work", sandbox],
        "ramet exec work ": [],
        "ramet exec work -- ls --": [],
        "ramet rm other w": ["work"],
        "ramet run --from ": ["base", "saved:v1"],
        "ramet snapshot rm saved:": ["v1"],
        "ramet create --on-ttl ": ["kill", "pause"],
    }
    assert {line: offered(line) for line in expected} == expected

    idle = new_home()
    assert offered("ramet exec ", idle) == []
    assert not idle.processes()


@pytest.mark.emulated_host
@pytest.mark.core
def test_a_restart_of_the_unit_spares_sandboxes_and_their_limits(new_home, folder):
    ramet = new_home().configure(NO_POOL)  # so that the only cgroup is the sandbox's
    top = Path("/sys/fs/cgroup")
    (top / "cgroup.subtree_control").write_text("+memory +cpu +pids")
    given = top / f"manager-{os.getpid()}"
    units = folder / "config/systemd/user"
    for path in (given, units, folder / "run", Path("/run/systemd/system")):
        path.mkdir(parents=True, exist_ok=True)
    unit = (ROOT / "packaging/ramet.service").read_text().replace("@BINARY@", str(ramet.binary))
    (units / "ramet.service").write_text(unit)
    give_to_user(given)
    give_to_user(folder)
    env = ramet.env | {"XDG_RUNTIME_DIR": f"{folder}/run", "XDG_CONFIG_HOME": f"{folder}/config"}

    def systemctl(*arguments):
        return tool("systemctl", "--user", *arguments, "ramet", env=env, **USER).strip()

    command = ["sh", "-c", "read _; exec /lib/systemd/systemd --user"]
    with subprocess.Popen(command, env=env, cwd="/", stdin=subprocess.PIPE, **USER) as manager:
        try:
            (given / "cgroup.procs").write_text(str(manager.pid))
            manager.stdin.close()
            eventually((folder / "run/systemd/private").exists, "systemd")
            ramet("ls")
            systemctl("start")
            sandbox = ramet.json("create")
            pid = ramet("exec", sandbox["id"], "-d", "--", "sleep", "10000")
            [limit] = given.glob("**/vm-*/memory.max")

            first = ramet.daemon_pid()
            systemctl("restart")
            second = ramet.daemon_pid()
            assert first != second == int(systemctl("show", "--value", "-pMainPID"))
            os.kill(second, signal.SIGKILL)
            eventually(lambda: ramet.daemon_pid() not in (None, second), "another daemon")
            assert [one["pid"] for one in ramet.json("ps", sandbox["id"])] == [int(pid)]
            assert limit.read_text() == f"{3584 << 20}\n"
            assert "memory-limit" in ramet.inspect(ramet.fork(sandbox["id"])[0])["jail"]

            systemctl("stop")
            assert not ramet.daemon_pid() and is_alive(sandbox["vmm_pid"])
        finally:
            ramet.run("shutdown", "--kill")
            manager.terminate()
