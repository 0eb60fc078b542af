"""Debian's packages for guests, which have no network: fetched and unpacked on the host."""

import shutil
import subprocess

# What their install scripts would have made.
LINKS = {
    "usr/lib/x86_64-linux-gnu/libblas.so.3": "blas/libblas.so.3",
    "usr/lib/x86_64-linux-gnu/liblapack.so.3": "lapack/liblapack.so.3",
    "usr/bin/java": "/usr/lib/jvm/java-17-openjdk-amd64/bin/java",
}
UNNEEDED = ("usr/share/doc", "usr/share/man", "usr/include", "lib", "bin", "sbin")


def unpack(folder, status, packages):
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
        if (tree / link).parent.joinpath(target).exists() or (tree / target[1:]).exists():
            (tree / link).symlink_to(target)
    return tree


def install(ramet, folder, name, packages):
    """Makes the stage `name`: the base image with these packages."""
    status = folder / "status"
    status.write_text(ramet("run", "--", "cat", "/var/lib/dpkg/status") + "\n")
    tree = unpack(folder, status, packages)
    ramet("run", "-u", "root", "--copy-in", f"{tree}/.:/", "--commit", name, "--", "ldconfig")
    shutil.rmtree(tree)
