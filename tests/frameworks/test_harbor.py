"""Harbor, through its own E2B back end, which runs no compose tasks."""

import pytest
from frameworks import TASKS


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
def test_an_agent_gets_the_reward_that_it_earns(frameworks, agent, reward):
    assert frameworks.harbor(TASKS / "dockerfile", agent, "--env", "e2b") == [reward]
