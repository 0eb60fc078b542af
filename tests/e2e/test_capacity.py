"""The checks before work starts, against stand-ins for kernel files."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import OFFLINE, eventually, give_to_user, in_own_mounts, stopped

pytestmark = pytest.mark.long

MIB = 1 << 20
GIB = 1 << 30


def refusal(ramet, *arguments):
    before = ramet("ls", "-q")
    error = ramet.json(*arguments)["error"]
    assert (error["code"], error["retryable"]) == ("limit_exceeded", True), error
    assert ramet("ls", "-q") == before
    return error["message"]


def reconfigure(ramet, settings):
    ramet("shutdown")
    ramet.configure(settings)


def pool_of(ramet):
    [group] = ramet.json("pool", "ls")
    return group


class Host:
    """What a daemon takes for /proc/meminfo and /sys/fs/cgroup."""

    def __init__(self, folder):
        self.meminfo, self.cgroup = folder / "meminfo", folder / "cgroup"
        self.cgroup.mkdir()
        self.meminfo.touch()
        self.has(8 * GIB)
        give_to_user(folder)
        self.mounts = f"""mount --bind {self.meminfo} /proc/meminfo
            mount --rbind {self.cgroup} /sys/fs/cgroup"""

    def has(self, free, total=8 * GIB):
        with self.meminfo.open("r+") as file:  # in place, and never empty
            file.write(f"MemTotal: {total >> 10:12} kB\nMemAvailable: {free >> 10:12} kB\n")

    def confines(self, limit, used, cache):
        (self.cgroup / "memory.current").write_text(f"{used}\n")
        (self.cgroup / "memory.stat").write_text(f"anon 1\ninactive_file {cache}\nactive_file 0\n")
        (self.cgroup / "memory.max").write_text(f"{limit}\n")


@pytest.fixture
def host(folder):
    return Host(folder)


def test_each_way_to_start_needs_the_hosts_memory(new_home, host):
    with in_own_mounts(new_home(), host.mounts) as ramet:
        parent = ramet("create")
        [paused] = ramet.fork(parent)
        ramet("pause", paused)
        ramet("snapshot", "create", paused, "s")
        starts = [["create"], ["fork", parent], ["resume", paused], ["create", "--from", "s"]]

        host.has(513 * MIB)
        numbers = "513M of memory is available on the host, and min_free_memory keeps 512M free"
        for start in [*starts, ["snapshot", "create", parent, "t"]]:
            assert numbers in refusal(ramet, *start)
        assert ramet.check("memory")["status"] == "warn"
        ramet("pause", parent)  # which needs no memory
        host.has(GIB)
        ramet("resume", parent)

        host.has(600 * MIB)  # enough for a VM, and not for what it starts from
        for start in starts[2:]:
            assert "its stored memory would take" in refusal(ramet, *start)
        host.has(GIB)  # all of a fork's children count
        assert "a fork into 16 would take" in refusal(ramet, "fork", parent, "-n", "16")
        for start in starts:
            ramet(*start)
        assert [one["state"] for one in ramet.json("ls")] == ["running"] * 5


def test_a_cgroups_limit_counts_and_its_page_cache_does_not(new_home, host):
    with in_own_mounts(new_home(), host.mounts) as ramet:
        host.confines(2 * GIB, 1948 * MIB, cache=0)
        numbers = "100M of memory is available under the limit of the daemon's cgroup"
        assert numbers in refusal(ramet, "create")
        host.confines(2 * GIB, 1948 * MIB, cache=GIB)
        assert ramet.available("memory") == 1124 * MIB
        ramet("create")
        host.confines("max", 1948 * MIB, cache=0)
        assert ramet.available("memory") == 8 * GIB


def test_sizes_add_up_to_no_more_than_the_overcommit(new_home, host):
    host.has(GIB, total=GIB)
    with in_own_mounts(new_home().configure("[limits]\novercommit = 2\n"), host.mounts) as ramet:
        parent = ramet("create")
        numbers = "add up to 1G, and 2G more would pass 2 times the 1G"
        assert numbers in refusal(ramet, "fork", parent, "-n", "2")
        ramet.fork(parent)
        assert "add up to 2G, and 1G more" in refusal(ramet, "create")


def test_concurrent_requests_do_not_share_the_last_room(new_home, host):
    """The host's figure stands still here, so only the first fork's claim can refuse the rest."""
    with in_own_mounts(new_home(), host.mounts) as ramet:
        parent = ramet("create")
        host.has(850 * MIB)
        with stopped(ramet.inspect(parent)["vmm_pid"]):
            first = ramet.start("fork", parent, "-n", "4")
            eventually(lambda: "resealing" in ramet("ls"), "the first fork to be admitted")
            assert "more promised to other work" in refusal(ramet, "fork", parent, "-n", "4")
        assert len(first.communicate()[0].split()) == 4
        ramet.fork(parent, 4)


def test_concurrent_resumes_do_not_share_the_last_place(new_home):
    ramet = new_home().configure("[limits]\nmax_sandboxes = 1\n")
    paused = []
    for _ in range(2):
        paused.append(ramet("create"))
        ramet("pause", paused[-1])
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda one: ramet.run("resume", one), paused))
    assert sorted(result.returncode for result in results) == [0, 1]
    assert "pass the limit of 1" in "".join(result.stderr for result in results)


def test_the_pool_gives_way_and_a_shortage_from_outside_stops_nobody(new_home, host):
    with in_own_mounts(new_home(), host.mounts) as ramet:
        sandbox = ramet("create")
        ramet("pool", "set", "base", "1")
        eventually(lambda: pool_of(ramet)["ready"], "a parked VM")
        host.has(10 * MIB)
        eventually(lambda: not pool_of(ramet)["ready"], "the pool to be dropped")
        ramet("pool", "set", "base", "1")
        problem = eventually(lambda: pool_of(ramet)["problem"], "the pool to be refused")
        assert "10M of memory is available on the host" in problem
        assert ramet("exec", sandbox, "--", "hostname") == sandbox


def test_a_start_needs_disk_space(new_home):
    ramet = new_home().configure("[limits]\nmin_free_disk = 1000T\n")
    numbers = "of disk space is available in RAMET_HOME, and min_free_disk keeps 1024000G free"
    assert numbers in refusal(ramet, "create")
    reconfigure(ramet, "")
    ramet("create")


def test_clients_and_builds_are_made_to_wait_only_if_a_sandbox_could_end(new_home):
    def refusal_of(**body):
        status, reply, _ = ramet.http("POST", "/sandboxes", {"allow_internet_access": False} | body)
        assert status == 429
        return reply["message"]

    def status():
        return ramet.http("GET", f"{build}/status")[1]

    words = "maximum number of concurrent"
    ramet = new_home().configure(f"{OFFLINE}[limits]\nmax_sandboxes = 1\nmax_memory = 600M\n")
    ramet("ls")
    assert words not in refusal_of(memoryMB=2048), "nothing could make room for it"
    ramet("shutdown")
    sandbox = ramet.configure(f"{OFFLINE}[limits]\nmax_sandboxes = 1\n")("create")
    assert words in refusal_of()

    build = ramet.http("POST", "/v3/templates", {"name": "late"})[1]["buildID"]
    build = f"/templates/late/builds/{build}"
    ramet.http("POST", f"/v2{build}", {"fromTemplate": "base"})
    eventually(lambda: "waiting for room" in str(status()), "the build to be refused")
    ramet("rm", sandbox)
    eventually(lambda: status()["status"] != "building", "the build to end")
    assert status()["status"] == "ready"
