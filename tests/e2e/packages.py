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
    if (tree / "lib").exists():
        shutil.copytree(tree / "lib", tree / "usr/lib", symlinks=True, dirs_exist_ok=True)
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
        ramet("run", "-u", "root", "--copy-in", f"{tree}/.:/", "--commit", name, "--", "ldconfig")
