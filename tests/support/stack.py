"""A compose stack of a web app, PostgreSQL and Redis, in images made of Debian's packages."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import packages

APP = Path(__file__).parents[1] / "e2e/guest/stack_app.py"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
POSTGRESQL = "usr/lib/postgresql/15"
NOBODY = 65534

# Each image has these files, the libraries that they need, and nothing else.
FILES = {
    "db": [
        f"{POSTGRESQL}/bin/postgres",
        f"{POSTGRESQL}/lib/plpgsql.so",
        "usr/share/postgresql/15/timezonesets",
        "data",
    ],
    "cache": ["usr/bin/redis-server", "usr/bin/redis-check-rdb"],
    "web": ["usr/bin/python3.11", "usr/lib/python3.11", "usr/lib/python3", "app.py"],
}
COMMANDS = {
    "db": [f"/{POSTGRESQL}/bin/postgres", "-D", "/data", "-h*", "--unix-socket-directories="],
    "cache": ["/usr/bin/redis-server", "--protected-mode", "no"],
    "web": ["/usr/bin/python3.11", "/app.py"],
}
LIMIT_BYTES = 200 << 20


def tool(*argv: str | Path, **options: Any) -> None:
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, **options)


def libraries_of(tree: Path, paths: list[str]) -> set[str]:
    loader = [f"{tree}/{LIBRARIES}/ld-linux-x86-64.so.2", "--library-path", f"{tree}/{LIBRARIES}"]
    found = {f"{LIBRARIES}/ld-linux-x86-64.so.2"}
    for path in paths:
        for file in [tree / path, *(tree / path).rglob("*.so")]:
            listed = subprocess.run([*loader, "--list", file], capture_output=True, text=True)
            found |= set(re.findall(rf"=> {re.escape(str(tree))}/(\S+)", listed.stdout))
    return found


def make_tree(folder: Path, user: dict[str, Any]) -> Path:
    """initdb and Python's compiler take long under emulation, so they run here."""
    (folder / "status").touch()
    wanted = ["postgresql-15", "redis-server", "python3-psycopg2"]
    tree = packages.unpack(folder, folder / "status", wanted)
    shutil.copy(APP, tree / "app.py")
    tree.chmod(0o777)
    env = {"LD_LIBRARY_PATH": f"{tree}/{LIBRARIES}"}
    options = ("-U", "postgres", "-A", "trust", "--no-sync", "--no-locale", "--wal-segsize=1")
    tool(tree / POSTGRESQL / "bin/initdb", *options, "data", cwd=tree, env=env, **user)
    with (tree / "data/pg_hba.conf").open("a") as rules:
        rules.write("host all all all trust\n")
    with (tree / "data/postgresql.conf").open("a") as settings:
        settings.write("timezone = GMT\nlog_timezone = GMT\nshared_buffers = 16MB\njit = off\n")
    python = tree / "usr/lib/python3.11"
    tool(tree / "usr/bin/python3.11", "-m", "compileall", "-q", python, env=env)
    return tree


def publish(registry: str, user: dict[str, Any]) -> None:
    """Pushes the images db, cache and web. `user` has Popen's arguments for anyone but root."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        tree = make_tree(folder, user)
        tool("umoci", "init", "--layout", folder / "layout")
        for service, files in FILES.items():
            root, image = folder / service, f"{folder}/layout:{service}"
            tool("rsync", "-aRL", *files, *libraries_of(tree, files), root, cwd=tree)
            (root / "lib").symlink_to("usr/lib")
            (root / "lib64").symlink_to(LIBRARIES)
            owner = (f"--owner={NOBODY}", f"--group={NOBODY}", "--numeric-owner")
            tool("tar", *owner, "-C", root, "-cf", folder / "layer.tar", ".")
            tool("umoci", "new", "--image", image)
            tool("umoci", "raw", "add-layer", "--image", image, folder / "layer.tar")
            command = (f"--config.cmd={word}" for word in COMMANDS[service])
            tool("umoci", "config", "--image", image, f"--config.user={NOBODY}", *command)
            push = ("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false")
            tool(*push, f"oci:{image}", f"docker://{registry}/{service}")


def pull(ramet: Callable[..., str], sandbox: str, port: str, outside: str = "") -> None:
    """Writes the compose file, and pulls its images from that port of the host's loopback."""
    registry = f"host.ramet.internal:{port}"
    services: dict[str, dict[str, Any]] = {
        service: {"image": f"{registry}/{service}", "mem_limit": LIMIT_BYTES} for service in FILES
    }
    services["web"] |= {"ports": ["8000:8000"], "environment": {"OUTSIDE": outside}}
    script = """echo "$0" >compose.yaml; echo "$1" | sudo tee /etc/docker/daemon.json
        sudo systemctl reload docker; docker compose pull --quiet"""
    compose = json.dumps({"name": "stack", "services": services})
    engine = json.dumps({"insecure-registries": [registry]})
    ramet("exec", sandbox, "--", "sh", "-ec", script, compose, engine)


def ask(ramet: Callable[..., str], sandbox: str, path: str) -> Any:
    return json.loads(
        ramet("exec", sandbox, "--", "curl", "-sSfm", "120", f"127.0.0.1:8000/{path}")
    )


def start(ramet: Callable[..., str], sandbox: str) -> None:
    """Returns once the app answers."""
    script = """docker compose up --detach 2>&1
        for try in $(seq 300); do curl -sf 127.0.0.1:8000/rows && exit; sleep 0.3; done
        docker compose logs >&2; exit 1"""
    ramet("exec", sandbox, "--", "sh", "-ec", script)
