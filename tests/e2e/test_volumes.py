"""Volumes, and views of host folders."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import changed, eventually, flip, give_to_user, kill_daemon, sysrq

MIB = 1 << 20


@pytest.fixture
def home(module_home):
    yield module_home
    if sandboxes := module_home("ls", "-q").split():
        module_home("rm", "--discard", *sandboxes)
    for volume in module_home.json("volume", "ls"):
        module_home("volume", "rm", volume["name"])


@pytest.fixture
def project(folder):
    path = folder / "project"
    (path / "src").mkdir(parents=True)
    (path / "src/main").write_text("first\n")
    (path / "src/.wh.odd").write_text("an ordinary name\n")
    (path / "big").write_bytes(os.urandom(8 * MIB))
    return give_to_user(path)


def read(home, script, volume="work"):
    return home("run", "-v", f"{volume}:/v:ro", "--", "sh", "-c", f"cd /v; {script}")


def test_each_child_has_its_own_view_and_one_is_committed_on_request(home, project):
    home("volume", "create", "work", "--from", project)
    parent = home("create", "-v", "work:/v", "--name", "author")
    home.sh(parent, "echo before >/v/note")
    children = home.fork(parent, 8)
    for child in children:
        home.sh(child, f"echo {child} >>/v/note; rm /v/big; mv /v/src /v/moved")
    home.sh(parent, "echo after >>/v/note")
    for child in children:
        assert home.sh(child, "cat /v/note /v/moved/main") == f"before\n{child}\nfirst"
    assert home("diff", children[0], "--since", children[1]) == "C /v/note"
    assert home("diff", children[0], "/v/big", "/v/moved/main").split("\n") == [
        "D /v/big",
        "A /v/moved/main",
    ]
    assert home.inspect(children[0])["mounts"] == [
        {"volume": "work", "path": "/v", "mode": "private"}
    ]

    writer = f"'work' is being written by sandbox {parent} (author)"
    assert writer in home.fails("create", "-v", "work:/v")
    assert writer in home.fails("create", "-v", "work:/v:ro")
    assert writer in home.fails("volume", "commit", children[0], "work")
    home("rm", parent, *children[1:])
    assert read(home, "cat note; ls") == "before\nafter\nbig\nnote\nsrc"

    assert f"in use by sandbox {children[0]}" in home.fails("volume", "rm", "work")
    home("volume", "commit", children[0], "work")
    assert read(home, "cat note; ls -A . moved").split() == [
        *("before", children[0], ".:", "moved", "note"),
        *("moved:", ".wh.odd", "main"),
    ]


def test_readers_share_a_volume_start_warm_and_keep_a_writer_out(home, project):
    home("volume", "create", "work", "--from", project)
    first = home("create", "-v", "work:/v:ro")
    home.await_full_pool()
    second = home.json("create", "-v", "work:/elsewhere/deep:ro")
    assert second["start"] != "boot"
    assert home.sh(second["id"], "cat /elsewhere/deep/src/main") == "first"
    assert "Read-only" in home.root(first, "mount -o remount,rw /v; touch /v/new 2>&1 || true")
    assert f"being read by sandbox {first}" in home.fails("create", "-v", "work:/v")


def test_snapshots_and_rollbacks_include_the_volume(home, new_home, project, folder):
    home("volume", "create", "work", "--from", project)
    sandbox = home("create", "-v", "work:/v")
    home.sh(sandbox, "echo saved >/v/note")
    home("snapshot", "create", sandbox, "point")
    home.sh(sandbox, "echo later >/v/note; rm /v/src/main")
    home("volume", "commit", sandbox, "work")
    home("rollback", sandbox, "point")
    home("rm", sandbox)
    assert read(home, "cat note src/main") == "saved\nfirst"

    assert "add --boot-disk" in home.fails("create", "--from", "point", "-v", "work:/other")
    home("volume", "rm", "work")
    home("gc")
    home("snapshot", "export", "point", folder / "point.tar")
    home("snapshot", "rm", "point")
    other = new_home()
    other("snapshot", "import", folder / "point.tar")
    other("gc")
    assert other("run", "--from", "point", "--", "cat", "/v/note", "/v/src/main") == "saved\nfirst"


def test_writes_survive_a_killed_daemon(home):
    for name in ("work", "brief"):
        home("volume", "create", name)
    sandbox = home("create", "-v", "work:/v")
    home.sh(sandbox, "echo unsynced >/v/note")
    script = "echo unsynced >/v/note; echo written; sleep 600"
    with home.start("run", "-v", "brief:/v", "--", "sh", "-c", script) as client:
        assert client.stdout.readline() == b"written\n"
        kill_daemon(home)
    assert f"in use by sandbox {sandbox}" in home.fails("volume", "rm", "work")
    home("rm", sandbox)
    eventually(lambda: not home("ls", "-q"), "the end of the run's sandbox")
    assert [read(home, "cat note", name) for name in ("work", "brief")] == ["unsynced"] * 2


@pytest.mark.long
def test_writes_survive_a_pause_a_crash_and_the_end_of_the_ttl(home):
    home("volume", "create", "work")
    paused = home("create", "-v", "work:/v")
    home.sh(paused, "echo paused >>/v/note")
    home("pause", paused)
    home("rm", paused)

    crashed = home("create", "-v", "work:/v")
    home.sh(crashed, "echo crashed >>/v/note; sync")
    sysrq(home, crashed, "o")
    home.await_state(crashed, "failed")
    home("rm", crashed)

    expired = home("create", "-v", "work:/v")
    home.sh(expired, "echo expired >>/v/note")
    assert home.http("POST", f"/sandboxes/{expired}/timeout", {"timeout": 0})[0] == 204
    eventually(lambda: not home("ls", "-q"), "its end")

    dropped = home("create", "-v", "work:/v")
    home.sh(dropped, "echo dropped >>/v/note")
    home("rm", "--discard", dropped)
    assert read(home, "cat note") == "paused\ncrashed\nexpired"


def test_a_sandbox_whose_writes_do_not_fit_is_kept(home):
    home("volume", "create", "work", "--size", "1M")
    sandbox = home("create", "-v", "work:/v")
    home.sh(sandbox, "head -c 2M /dev/urandom >/v/large; echo small >/v/note")
    assert "its size is 1M; the sandbox is kept" in home.fails("rm", sandbox)
    home.sh(sandbox, "rm /v/large")
    home("rm", sandbox)
    assert read(home, "cat *") == "small"


@pytest.mark.long
def test_a_shutdown_names_the_sandbox_that_it_has_kept(home):
    home("volume", "create", "work", "--size", "1M")
    sandbox = home("create", "-v", "work:/v")
    home.sh(sandbox, "head -c 2M /dev/urandom >/v/large")
    result = home.run("shutdown", "--kill", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["killed"], report["kept"]) == (1, 0, [sandbox])
    assert f"{sandbox} is kept" in result.stderr
    assert home("ls", "-q") == sandbox


def test_a_later_commit_stores_only_what_has_changed(home):
    def added_by_commit():
        before = set((home.home / "images").iterdir())
        home("volume", "commit", writer, "work")
        return sum(path.stat().st_size for path in set((home.home / "images").iterdir()) - before)

    home("volume", "create", "work")
    writer = home("create", "-v", "work:/v")
    home.sh(writer, "cd /v; mkdir a b; head -c 4M /dev/urandom >big; echo 1 | tee a/n b/n n gone")
    assert added_by_commit() > 4 * MIB
    home.sh(writer, "cd /v; echo 2 >n; rm gone; mv a c; mv b a; echo 3 >>a/n; ln c/n b")
    assert added_by_commit() < MIB
    home.sh(writer, "mv /v/c /v/d")
    assert added_by_commit() < MIB
    version = home.json("volume", "inspect", "work")["digest"]
    assert home.json("volume", "commit", writer, "work")["digest"] == version

    script = "find . -type f -exec md5sum {} + | sort"
    expected = home.sh(writer, f"cd /v; {script}")
    home("rm", writer)
    assert read(home, f"{script}; stat -c %h b") == f"{expected}\n2"


def test_no_write_that_has_returned_is_lost_at_the_end(home):
    home("volume", "create", "work")
    writer = home("create", "-v", "work:/v")
    home.sh(writer, "head -c 8M /dev/urandom >/v/slow-to-store")
    count = (
        "import os; os.mkdir('/v/made')\n"
        "for n in range(10**9):\n"
        " open(f'/v/made/{n}', 'x').close()\n"
        " print(n, flush=True)"
    )
    with home.start("exec", writer, "--", "python3", "-Sc", count) as client:
        client.stdout.readline()
        with ThreadPoolExecutor() as pool:
            printed = pool.submit(client.stdout.read)
            home("volume", "commit", writer, "work")
            home("rm", writer)
    assert int(read(home, "ls made | wc -l")) > int(printed.result().split()[-1])


@pytest.mark.long
def test_a_guest_that_stalls_the_commit_still_ends_and_loses_nothing(home):
    home("volume", "create", "work")
    writer = home("create", "-v", "work:/v")
    stall = "echo unsynced >/v/note; flock /run/ramet/mounts/reading sh -c 'echo ready; sleep 999'"
    home.background(writer, "sh", "-c", stall, user="root")
    home.http("POST", f"/sandboxes/{writer}/timeout", {"timeout": 0})
    eventually(lambda: not home("ls", "-q"), "its end", seconds=180)
    assert read(home, "cat note") == "unsynced"


@pytest.mark.long
def test_an_old_view_never_replaces_what_the_writer_has(home):
    home("run", "--commit", "plain", "--", "true")
    home("volume", "create", "work")
    home("run", "-v", "work:/v", "--commit", "viewing", "--", "touch", "/v/first")
    writer = home("create", "--from", "viewing", "-v", "work:/w")
    home.sh(writer, "touch /v/private /w/second")
    home("volume", "commit", writer, "work")
    assert "set of volumes" in home.fails("rollback", writer, "plain")
    home("rm", "--discard", writer)
    home("snapshot", "rm", "plain", "viewing")
    assert read(home, "ls") == "first\nsecond"


def test_the_limit_counts_only_the_files_that_a_volume_has_now(new_home):
    home = new_home().configure("[limits]\nmax_image_size = 3M\n")
    home("volume", "create", "work")
    token = home.http("GET", "/volumes/work")[1]["token"]

    def write(path):
        route = f"/volumecontent/work/file?force=true&path={path}"
        return home.http("PUT", route, os.urandom(2 * MIB), {"authorization": f"Bearer {token}"})

    assert [write("one")[0] for _ in range(8)] == [201] * 8
    assert "max_image_size" in write("two")[1]["message"]


def test_many_changes_keep_their_result_and_few_layers(home, folder):
    chance, files = random.Random(21), {f"first/{i}": "first" for i in range(300)}
    (folder / "first").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    home("volume", "create", "work", "--from", folder)
    token = {"authorization": f"Bearer {home.http('GET', '/volumes/work')[1]['token']}"}

    def ask(method, route, path, body=None):
        return home.http(method, f"/volumecontent/work/{route}?force=true&path={path}", body, token)

    def has_list():
        head = home.http("GET", "/volumes/work")[1]["ramet"]["digest"]
        return (home.home / "images" / head).stat().st_size > 2 * 4096

    home("gc")
    before = set((home.home / "images").iterdir())
    for step in range(150):
        path = "/".join(chance.choice(["a", "b", ".wh.a"]) for _ in range(2))
        if chance.random() < 0.25:
            gone = {name for name in files if name.startswith(f"{path}/")}
            assert ask("DELETE", "path", path)[0] == (204 if gone else 404)
            files = {name: files[name] for name in files.keys() - gone}
        else:
            path += f"/{chance.randrange(3)}"
            files[path] = f"step {step}"
            assert ask("PUT", "file", path, files[path])[0] == 201

    # A volume this large does not write its list of files for each of these.
    unlisted = 0
    for step in range(100):
        files[f"last/{step % 90}"] = f"step {step}"
        status, entry, *_ = ask("PUT", "file", f"last/{step % 90}", f"step {step}")
        assert (status, entry["size"]) == (201, len(f"step {step}"))
        unlisted += not has_list()
    assert ask("DELETE", "path", "first/0")[0] == 204 and files.pop("first/0")
    assert 90 < unlisted < 100 and not has_list()
    home("shutdown")

    found = read(home, "grep -r '' .").splitlines()
    assert sorted(found) == sorted(f"./{name}:{text}" for name, text in files.items())
    eventually(
        lambda: home("gc") and len(set((home.home / "images").iterdir()) - before) < 30,
        "the old layers to go",
    )


def test_changes_that_write_no_list_keep_to_the_volumes_size(home, folder):
    for i in range(400):
        (folder / str(i)).touch()
    home("volume", "create", "work", "--from", folder, "--size", "1M")
    token = {"authorization": f"Bearer {home.http('GET', '/volumes/work')[1]['token']}"}
    statuses = [
        home.http("PUT", f"/volumecontent/work/file?path=new{i}", "x" * 300_000, token)[0]
        for i in range(4)
    ]
    assert statuses == [201, 201, 201, 507]


def test_a_flipped_bit_in_a_volume_is_caught(home, project):
    before = set((home.home / "images").iterdir())
    home("volume", "create", "work", "--from", project)
    for path in set((home.home / "images").iterdir()) - before:
        with changed(path, flip):
            message = home.fails("create", "-v", "work:/v:ro")
            assert "the volume 'work'" in message and "does not match its digest" in message
    assert read(home, "cat src/main") == "first"


def test_a_folder_is_seen_as_it_was_and_is_never_written(home, project, folder):
    (folder / "outside").write_text("the host's secret")
    (project / "out").symlink_to(folder / "outside")
    (project / "up").symlink_to("..")
    sandbox = home("create", "-v", "./project:/w:O", "-v", f"{project}:/r:ro", cwd=folder)
    (project / "src/main").write_text("edited on the host\n")

    home.sh(sandbox, "echo private >>/w/src/main; touch /w/src/new; rm /w/big")
    assert home.sh(sandbox, "cat /w/src/main /r/src/main") == "first\nprivate\nfirst"
    assert home.root(sandbox, "cat /r/out /r/up/outside 2>&1 | grep -c 'No such file'") == "2"
    home("rm", sandbox)
    assert sorted(path.name for path in (project / "src").iterdir()) == [".wh.odd", "main"]
    assert (project / "src/main").read_text() == "edited on the host\n"
    assert (project / "big").exists()


def test_a_folder_costs_only_what_has_changed(home, project):
    def look(script):
        return home("run", "-v", f"{project}:/v:ro", "--", "sh", "-c", f"cd /v; {script}")

    def stored():
        return {path: path.stat().st_size for path in (home.home / "images").iterdir()}

    time.sleep(max(0, (project / "big").stat().st_ctime + 2.1 - time.time()))
    assert look("cat src/main") == "first"
    before = stored()
    (project / "src").rename(project / "lib")
    (project / "src").symlink_to("lib")
    (project / "lib/main").write_text("other\n")
    assert look("cat src/main; ls -A lib; wc -c <big") == f"other\n.wh.odd\nmain\n{8 * MIB}"
    assert sum(size for path, size in stored().items() if path not in before) < MIB

    (project / "big").chmod(0)
    assert f"{project}/big: Permission denied" in home.fails("create", "-v", f"{project}:/v:ro")
    assert "Permission denied" in home.fails("volume", "create", "half", "--from", project)
    assert home.json("volume", "ls") == []


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("./project:/v", "or with :O for private writes, and get files back with --copy-out"),
        ("./project/big:/v:ro", "is not a folder"),
        ("./absent:/v:ro", "./absent does not exist"),
        ("work", "needs NAME:PATH"),
        ("work:relative", "PATH is absolute"),
        ("work:/v:O", "a volume's mode is ro or rw"),
        ("work:/proc/../proc/x", "nothing can be mounted at /proc/x"),
        ("work:/", "nothing can be mounted at /"),
        ("absent:/v", "no volume named 'absent'"),
    ],
)
def test_a_wrong_mount_is_refused(home, project, value, said):
    home("volume", "create", "work")
    result = home.run("create", "-v", value, cwd=project.parent)
    assert result.returncode != 0 and said in os.fsdecode(result.stderr)
    assert home("ls", "-q") == ""
