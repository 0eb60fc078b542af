"""Debian's Podman with its defaults, as root and rootless, in an image that has no init system."""

import packages
import pytest
from containers import busybox, tar
from lab import ELSEWHERE

pytestmark = [pytest.mark.native, pytest.mark.shard(3)]

PACKAGES = ["podman", "crun", "netavark", "aardvark-dns", "iptables", "uidmap", "slirp4netns"]
ROOTLESS = "podman --storage-driver=overlay"  # Debian 12's default for users is vfs
SERVE = "mkdir /www; echo served >/www/index.html; exec httpd -f -p 80 -h /www"


def test_containers_have_overlays_names_ports_and_the_sandboxs_policy(networked):
    ramet = networked
    packages.install(ramet, "podman", PACKAGES)
    sandbox = ramet("create", "--from", "podman", "--allow", "site.test")
    for user, podman in (("root", "podman"), ("user", ROOTLESS)):
        options = ("exec", sandbox, "-i", "-u", user, "--", *podman.split())
        ramet(*options, "import", "-", "tiny", input=tar(busybox()))

    script = f"""podman network create own; grep -c . /var/lib/containers/storage/overlay/*/link
        podman run -d --name web --network own -p 8080:80 -m 32m tiny sh -c '{SERVE}'"""
    ramet.root(sandbox, script)
    [child] = ramet.fork(sandbox)
    visit = f"""wget -qO- web; wget -qO- site.test/hello; echo
        wget -qO- {ELSEWHERE}/hello 2>/dev/null || echo denied"""
    script = f"podman run --rm --network own tiny sh -c '{visit}'; curl -s 127.0.0.1:8080"
    assert ramet.root(child, script).split() == ["served", "hello", "denied", "served"]
    assert ramet.root(child, "podman exec web cat /sys/fs/cgroup/memory.max") == str(32 << 20)

    rootless = f"{ROOTLESS} run --rm tiny sh -c 'head -n 1 /proc/mounts; wget -qO- site.test/hello'"
    mount, page = ramet.sh(child, rootless).splitlines()
    assert (mount.split()[2], page) == ("overlay", "hello")
    ramet("rm", sandbox, child)
    ramet("snapshot", "rm", "podman")
