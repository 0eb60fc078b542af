"""--workspace and --write-back."""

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
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=env, text=True, **USER)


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
            assert sorted((await tools.sh(sandbox, "find . ! -type d")).splitlines()) == sorted(
                wanted
            )
            assert (
                await tools.sh(sandbox, "pwd; stat -c %U . src/a; cat out/file || :")
                == "/workspace\nuser\nuser\n"
            )
            await tools.sh(
                sandbox, "touch src/a; mkdir build; echo y >build/new; echo y >src/x.log"
            )
            assert (await tools("workspace_diff", sandbox_id=sandbox))["changes"] == []
            assert "workspace_apply" not in [
                one.name for one in (await tools.client.list_tools()).tools
            ]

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
            skipped = {".git", "src/.GIT", "bare/HEAD", "abs", "src/up", "g", "sly", "pipe"}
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
