"""Debian's packages for guests, which have no network: fetched and unpacked on the host."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

# What their install scripts would have made.
LINKS = {
    "usr/lib/x86_64-linux-gnu/libblas.so.3": "blas/libblas.so.3",
    "usr/lib/x86_64-linux-gnu/liblapack.so.3": "lapack/liblapack.so.3",
    "usr/bin/java": "../lib/jvm/java-17-openjdk-amd64/bin/java",
}
UNNEEDED = ("usr/share/doc", "usr/share/man", "usr/include", "lib", "bin", "sbin")

# What `service NAME start` needs of these packages' install scripts, which take minutes under
# emulation. PostgreSQL has TLS on, and a superuser and a database for the default user.
SERVICES = {
    "postgresql": """
        groupadd -r ssl-cert
        useradd -r -U -G ssl-cert -m -d /var/lib/postgresql -s /bin/bash postgres
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \\
            -keyout /etc/ssl/private/ssl-cert-snakeoil.key -out /etc/ssl/certs/ssl-cert-snakeoil.pem
        chgrp -R ssl-cert /etc/ssl/private
        chmod -R g+rX /etc/ssl/private
        install -d -o postgres -g postgres /etc/postgresql /var/log/postgresql
        cp /usr/share/postgresql-common/createcluster.conf /etc/postgresql-common
        pg_createcluster --locale C.UTF-8 15 main -- --no-sync
        printf '%s\\n' 'CREATE ROLE "user" LOGIN SUPERUSER' 'CREATE DATABASE "user"' |
            runuser -u postgres -- /usr/lib/postgresql/15/bin/postgres --single -F \\
                -D /etc/postgresql/15/main""",
    "redis-server": """
        useradd -r -U redis
        install -d -o redis -g redis /var/lib/redis /var/log/redis""",
    "systemd": "systemd-sysusers",
    "podman": """
        for name in iptables ip6tables; do ln -s xtables-nft-multi /usr/sbin/$name; done
        chown root /usr/bin/new?idmap
        chmod u+s /usr/bin/new?idmap""",
    "nginx": "ln -s ../sites-available/default /etc/nginx/sites-enabled",
    "openssh-server": """
        useradd -r -d /run/sshd sshd
        cp /usr/share/openssh/sshd_config /etc/ssh
        ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key""",
}


def unpack(folder: Path, status: Path, packages: list[str]) -> Path:
    """Returns a tree with these and all that they need beyond the dpkg `status` of the image."""
    archives, tree = folder / "archives", folder / "tree"
    (archives / "partial").mkdir(parents=True)
    options = [
        f"Dir::State::status={status}",
        f"Dir::Cache={folder}",
        "Debug::NoLocking=1",
        "APT::Sandbox::User=root",
    ]
    apt = ["apt-get", "-qq", "-y", *(word for option in options for word in ("-o", option))]
    subprocess.run([*apt, "-d", "--no-install-recommends", "install", *packages], check=True)
    for archive in archives.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", archive, tree], check=True)
    for name in ("lib", "bin", "sbin"):
        if (tree / name).exists():
            subprocess.run(
                ["rsync", "-a", "--ignore-existing", tree / name, tree / "usr"], check=True
            )
    for path in UNNEEDED:
        shutil.rmtree(tree / path, ignore_errors=True)
    for link, target in LINKS.items():
        if (tree / link).parent.joinpath(target).exists():
            (tree / link).symlink_to(target)
    subprocess.run(["chmod", "-R", "a+rX", tree], check=True)
    return tree


def install(
    ramet: Callable[..., str], name: str, packages: list[str], copy: Path | None = None
) -> None:
    """Makes the stage `name`: the base image with these, and the files of `copy` in its home."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        folder.chmod(0o755)
        (folder / "status").write_text(ramet("run", "--", "cat", "/var/lib/dpkg/status") + "\n")
        tree = unpack(folder, folder / "status", packages)
        if copy:
            shutil.copytree(copy, tree / "home/user")
        script = "\n".join(["ldconfig", *(SERVICES.get(package, "") for package in packages)])
        options = ["-u", "root", "--copy-in", f"{tree}/.:/", "--commit", name]
        ramet("run", *options, "--", "sh", "-ec", script)
