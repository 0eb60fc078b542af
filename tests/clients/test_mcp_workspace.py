"""--workspace: the copy, its repository, and changes in both directions."""

import asyncio
import subprocess

import pytest
from harness import USER, give_to_user
from mcp_client import connect


def shell(folder, script):
    who = {
        f"GIT_{role}_{part}": "t" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
    }
    env = who | {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}
    return subprocess.check_output(
        ["bash", "-ec", script], cwd=folder, env=env, errors="replace", **USER
    )


def tree(folder):
    return shell(folder, "find . -printf '%p %y %m %l\\n' -type f -exec md5sum {} + | sort")


@pytest.fixture
def project(folder):
    shell(
        give_to_user(folder),
        """mkdir outside project; echo secret >outside/file; cd project; mkdir src logs build
        printf '.env\\nbuild/\\n*.log\\n' >.gitignore; echo token >.env; echo x >build/out
        echo x >logs/a.log; seq 3 >src/a; echo b >src/b; echo c >src/c; chmod 600 src/a; : >empty
        echo run >':odd "name"'; ln -s ../outside out; ln ../outside/file linked""",
    )
    return folder / "project"


def changes(result, key="changes"):
    return {one["path"]: one["change"] for one in result[key]}


@pytest.mark.parametrize("repository", [True, False])
def test_the_copy_honours_gitignore(served, project, repository):
    wanted = [
        "./.gitignore",
        './:odd "name"',
        "./empty",
        "./linked",
        "./out",
        "./src/a",
        "./src/b",
        "./src/c",
    ]
    if repository:
        shell(
            project,
            """git init -q; touch forced.log; git add .; git add -f forced.log; git commit -qm m
            echo mine >>.git/info/exclude; touch mine; git init -q inner; touch inner/i inner/no
            echo no >inner/.git/info/exclude""",
        )
        wanted += ["./forced.log", "./inner/i"]

    async def scenario():
        async with connect(served, "--workspace", project) as tools:
            sandbox = await tools.create()
            assert sorted(
                (
                    await tools.sh(sandbox, "find . -name .git -prune -o ! -type d -print")
                ).splitlines()
            ) == sorted(wanted)
            assert (
                await tools.sh(sandbox, "pwd; stat -c %U . src/a; cat out/file || :")
                == "/workspace\nuser\nuser\n"
            )
            await tools.sh(
                sandbox, "touch src/a; mkdir build; echo y >build/new; echo y >src/x.log"
            )
            assert (await tools("workspace_diff", sandbox_id=sandbox))["changes"] == []
            assert "workspace_apply" not in await tools.names()

    asyncio.run(scenario())


def test_one_forks_changes_come_home(served, project):
    edit = """echo 4 >>src/a; chmod +x src/b; rm src/c empty
        mkdir -p empty/deep logs; echo n >empty/deep/n
        echo kept >logs/README; ln -s ../src/a empty/link; printf '\\0' >blob"""

    async def scenario():
        async with connect(served, "--workspace", project, "--write-back") as tools:
            parent = await tools.create()
            good, rival = (await tools("sandbox_fork", sandbox_id=parent, count=2))["sandbox_ids"]
            await tools.sh(good, edit)
            # With the same size and time, as after `cp -p`.
            await tools.sh(
                rival, "touch -r src/a /tmp/t; seq 3 -1 1 >src/a; touch -r /tmp/t src/a; touch new"
            )

            diff = await tools("workspace_diff", sandbox_id=good)
            added = ("blob", "empty/deep/n", "empty/link", "logs/README")
            assert changes(diff) == dict.fromkeys(added, "added") | {
                "empty": "deleted",
                "src/a": "modified",
                "src/b": "modified",
                "src/c": "deleted",
            }
            assert "--- a/src/a\n+++ b/src/a\n@@ -1,3 +1,4 @@\n 1\n 2\n 3\n+4\n" in diff["diff"]
            assert "new mode 100755" in diff["diff"] and "Binary files" in diff["diff"]
            assert changes(await tools("workspace_apply", sandbox_id=good), "applied") == changes(
                diff
            )
            state = shell(project, "stat -c %a src/a src/b; cat empty/link empty/deep/n; ls src")
            assert state.split() == ["600", "755", "1", "2", "3", "4", "n", "a", "b"]
            assert (await tools("workspace_diff", sandbox_id=good))["changes"] == []

            before = tree(project)
            assert "src/a: it has changed in the project too" in await tools.refused(
                "workspace_apply", sandbox_id=rival
            )
            assert tree(project) == before
            applied = await tools("workspace_apply", sandbox_id=rival, paths=["new"])
            assert changes(applied, "applied") == {"new": "added"}

            await tools.sh(good, "rm -r empty; echo file >empty")
            await tools("workspace_apply", sandbox_id=good)
            assert (project / "empty").read_text() == "file\n"

    asyncio.run(scenario())


def test_nothing_is_written_outside_or_into_git(served, project):
    shell(project, "git init -q; git init -q --bare store; echo store >>.git/info/exclude")
    attack = """mkdir -p .git/hooks src/.GIT bare/objects; echo x >.git/hooks/pre-commit
        echo x >src/.GIT/config; echo ref: refs/heads/x >bare/HEAD; echo stolen >.env
        ln -s /etc/passwd abs; ln -s ../../outside src/up; ln -s .git/config g; ln -s src/../.. sly
        mkfifo pipe; rm out; mkdir out; echo owned >out/file; echo owned >linked; : >.gitignore"""

    async def scenario():
        async with connect(served, "--workspace", project, "--write-back") as tools:
            sandbox = await tools.create()
            guarded = [tree(path) for path in (project / "../outside", project / ".git")]
            await tools.sh(sandbox, attack)
            result = await tools("workspace_apply", sandbox_id=sandbox)
            skipped = {"src/.GIT", "bare/HEAD", "abs", "src/up", "g", "sly", "pipe"}
            assert {one["path"] for one in result["skipped"]} == skipped
            assert [tree(path) for path in (project / "../outside", project / ".git")] == guarded
            # The control: these were written, and would have gone through the links.
            assert shell(project, "cat out/file linked .env .gitignore") == "owned\nowned\ntoken\n"

            # A link that the user makes meanwhile is not followed either.
            shell(project, "ln -s ../outside later; git init -q --bare other")
            for folder, cause in (
                ("later", "a link or a file"),
                ("other", "a repository's own folder"),
            ):
                await tools.sh(sandbox, f"mkdir {folder}; echo owned >{folder}/new")
                assert cause in await tools.refused(
                    "workspace_apply", sandbox_id=sandbox, paths=[folder]
                )

            # With .gitignore emptied, what it hid stays hidden.
            assert (
                await tools.sh(await tools.create(), "ls -d .env build logs/* src || :") == "src\n"
            )

    asyncio.run(scenario())


def test_git_works_and_knows_nothing_of_the_hosts_repository(served, project):
    shell(
        project,
        """git init -q; echo PRIVATE >old; git add .; git commit -qm PRIVATE; git rm -q old
        touch forced.log; git add -f forced.log; git remote add origin /PRIVATE
        git config user.name PRIVATE; echo PRIVATE >.git/hooks/pre-commit
        printf 'a\\r\\nb\\n' >mixed; echo '* text=auto' >.gitattributes""",
    )
    search = "{ git cat-file --batch-all-objects --batch; cat /etc/gitconfig; } | grep -c PRIVATE"
    search = f"{search} || :; grep -rl PRIVATE .git || :"
    assert shell(project, search).split()[0] != "0"

    async def scenario():
        async with connect(served, "--workspace", project, "--write-back") as tools:
            created = await tools("sandbox_create")
            assert not [note for note in created["notes"] if "git" in note]
            sandbox, before = created["sandbox_id"], tree(project / ".git")
            assert await tools.sh(sandbox, f"git status -s --ignored; {search}") == "0\n"
            assert (await tools.sh(sandbox, "echo 4 >>src/a; git diff")).endswith(" 3\n+4\n")
            log = await tools.sh(sandbox, "git commit -qam mine; git log --format=%s")
            assert log == "mine\nCopy the project from the host\n"
            root = await tools("sandbox_exec", sandbox_id=sandbox, command="git log", user="root")
            assert root["exit_code"] == 0, root

            applied = await tools("workspace_apply", sandbox_id=sandbox)
            assert (changes(applied, "applied"), applied["skipped"]) == ({"src/a": "modified"}, [])
            assert tree(project / ".git") == before

        async with connect(served, "--workspace", project, "--no-git") as tools:
            assert (await tools("sandbox_run", command="ls .git"))["exit_code"] == 2
        async with connect(served, "--workspace", project, "-e", "PATH=/absent") as tools:
            notes = (await tools("sandbox_create"))["notes"]
            assert notes[-1] == "git is not set up in /workspace: the image has no git"

    asyncio.run(scenario())


def test_later_edits_on_the_host_come_in_and_spare_the_sandboxs_own(served, project):
    guest = """echo guest >src/b; echo same >src/same; ln -s /tmp trap; echo mine >staged
        git add staged; touch built; echo guest >linked"""
    host = r"""echo 4 >>src/a; touch -d 2001-01-01 src/a; echo host >src/b; echo same >src/same
        rm src/c empty linked ':odd "name"'; mkdir empty trap; echo n >empty/n; echo t >trap/t
        echo new >.env; echo x >$'\xff'; echo x >'-$(touch run)'; ln -sfn src out"""

    async def scenario():
        async with connect(served, "--workspace", project, "--write-back") as tools:
            sandbox = await tools.create()
            await tools.sh(sandbox, guest)
            shell(project, host)
            before = tree(project)

            result = await tools("workspace_sync", sandbox_id=sandbox)
            assert changes(result, "synced") == (
                dict.fromkeys(("src/c", "empty", ':odd "name"'), "deleted")
                | dict.fromkeys(("src/same", "empty/n", "-$(touch run)"), "added")
                | dict.fromkeys(("src/a", "out"), "modified")
            )
            skipped = {one["path"] for one in result["skipped"]}
            assert (skipped, result["notes"]) == ({"src/b", "linked", "trap/t", "\ufffd"}, [])
            state = "cat out/a src/b linked empty/n; test src/a -nt built; ls src /tmp/t .env || :"
            assert await tools.sh(sandbox, state) == (
                "1\n2\n3\n4\nguest\nguest\nn\nsrc:\na\nb\nsame\n"
            )
            status = await tools.sh(sandbox, "git status -s")
            assert status == " M linked\n M src/b\nA  staged\n?? built\n?? trap\n"
            own = {"built", "linked", "src/b", "staged"}
            assert set(changes(await tools("workspace_diff", sandbox_id=sandbox))) == own
            assert "src/b: it has changed" in await tools.refused(
                "workspace_apply", sandbox_id=sandbox
            )

            result = await tools(
                "workspace_sync", sandbox_id=sandbox, paths=["src"], overwrite=True
            )
            assert changes(result, "synced") == {"src/b": "modified"}
            assert await tools.sh(sandbox, "cat src/b linked") == "host\nguest\n"
            assert tree(project) == before

            shell(project, "rm -r empty; echo f >empty; echo src/a >>.gitignore; echo key >src/a")
            result = await tools("workspace_sync", sandbox_id=sandbox)
            assert set(changes(result, "synced")) == {"empty/n", "empty", ".gitignore"}
            assert await tools.sh(sandbox, "cat empty; tail -n1 src/a") == "f\n4\n"

    asyncio.run(scenario())


def test_a_rollback_takes_the_baseline_back_and_undoes_nothing_on_the_host(served, project):
    async def scenario():
        async with connect(served, "--workspace", project, "--write-back") as tools:
            sandbox = await tools.create()
            await tools.sh(sandbox, "echo early >early; sleep 999 >/dev/null 2>&1 &")
            await tools("snapshot_create", sandbox_id=sandbox, name="s")
            shell(project, "echo host >src/a; echo host >new")
            await tools("workspace_sync", sandbox_id=sandbox)
            await tools.sh(sandbox, "echo guest >src/b; pkill -x sleep")
            await tools("workspace_apply", sandbox_id=sandbox, paths=["src"])

            back = await tools("sandbox_rollback", sandbox_id=sandbox, snapshot="s")
            assert back == {"sandbox_id": sandbox, "shared": []}
            assert await tools.sh(sandbox, "pgrep -cx sleep; cat src/b") == "1\nb\n"
            applied = await tools("workspace_apply", sandbox_id=sandbox)
            assert changes(applied, "applied") == {"early": "added"}
            assert shell(project, "cat src/a src/b new") == "host\nguest\nhost\n"
            synced = await tools("workspace_sync", sandbox_id=sandbox)
            assert set(changes(synced, "synced")) == {"src/a", "src/b", "new"}

            served("snapshot", "rm", served.json("snapshot", "ls")[0]["name"])
            assert "not rolled back" in await tools.refused(
                "sandbox_rollback", sandbox_id=sandbox, snapshot="s"
            )
            assert (await tools("workspace_diff", sandbox_id=sandbox))["changes"] == []

    asyncio.run(scenario())


def test_a_stage_outlasts_its_server_and_gets_the_project_as_it_is_now(served, project):
    work = "mkdir build; echo kept >build/cache; echo kept >~/tool; echo x >src/a; touch unapplied"

    def server(name, *more):
        return connect(served, "--workspace", project, "--stages", name, *more)

    async def scenario():
        async with server("one", "--allow", "a.test,127.0.0.1:9") as tools:
            sandbox = await tools.create()
            await tools.sh(sandbox, work)
            save = {"sandbox_id": sandbox, "name": "deps"}
            await tools("stage_save", **save)
            assert "already named" in await tools.refused("stage_save", **save)
            assert (await tools("stage_save", **save, replace=True))["stored_as"] == "mcp.one.deps"
            assert "letters" in await tools.refused("stage_save", **save | {"name": "a:b"})
        shell(project, "rm src/c empty; mkdir empty; echo n >empty/n")

        async with server("on") as other, server("one", "--disk", "1G") as smaller:
            assert await other("stage_list") == {"stages": []}
            assert "no stage" in await other.refused("sandbox_create", stage="deps")
            assert "no stage" in await other.refused("stage_remove", name="deps")
            assert "at most 1024" in await smaller.refused("sandbox_create", stage="deps")

        async with server("one", "--allow", "a.test,b.test") as tools:
            assert [one["name"] for one in (await tools("stage_list"))["stages"]] == ["deps"]
            sandbox = await tools.create(stage="deps")
            assert served.inspect(sandbox)["network"]["allow"] == ["a.test"]
            state = "cat build/cache ~/tool src/a; test src/a -nt build/cache; git status -s"
            assert (await tools.sh(sandbox, state)).split() == ["kept", "kept", "1", "2", "3"]
            assert (await tools("workspace_diff", sandbox_id=sandbox))["changes"] == []
            names = [f"s{number}" for number in range(31)]
            for name in names:
                await tools("stage_save", sandbox_id=sandbox, name=name)
            assert "32 stages" in await tools.refused("stage_save", sandbox_id=sandbox, name="more")
            for name in ("deps", *names):
                await tools("stage_remove", name=name)

    asyncio.run(scenario())
    assert served.json("snapshot", "ls") == []
    assert "--stages needs a name" in served.fails("mcp", "--stages", "a.b", status=2)
