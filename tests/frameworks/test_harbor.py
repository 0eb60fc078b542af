"""Harbor, through its own E2B back end, which runs no compose tasks."""

import shutil

import pytest
from frameworks import TASKS, Frameworks

pytestmark = pytest.mark.shard(1)


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
def test_an_agent_gets_the_reward_that_it_earns(frameworks, agent, reward):
    assert frameworks.harbor(TASKS / "dockerfile", agent, "--env", "e2b") == [reward]


def test_trials_wait_for_room(new_home, settings, tmp_path):
    """The second task's build has to wait too."""
    ramet = new_home().configure(f"{settings}[limits]\nmax_sandboxes = 1\n[log]\nrequests = true\n")
    for name in ("one", "two"):
        task = shutil.copytree(TASKS / "dockerfile", tmp_path / "tasks" / name)
        with (task / "environment/Dockerfile").open("a") as dockerfile:
            print(f"ENV TASK={name}", file=dockerfile)
    trials = ("--env", "e2b", "--n-attempts", "2", "--n-concurrent", "4")
    assert Frameworks(ramet, tmp_path).harbor(tmp_path / "tasks", "oracle", *trials) == [1] * 4
    assert "status=429" in (ramet.home / "daemon.log").read_text()
