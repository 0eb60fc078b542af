"""OpenAI's Agents SDK, through its E2B client and the older SDKs that it pins."""

import pytest

pytestmark = [pytest.mark.shard(4), pytest.mark.xdist_group("interpreter")]


@pytest.mark.parametrize("options", ["e2b tar", "e2b snapshot", "e2b_code_interpreter tar"])
def test_an_agent_works_and_its_workspace_lasts(frameworks, options, request):
    if "interpreter" in options:
        request.getfixturevalue("interpreter")
    seen = frameworks.script("openai-agents", "openai_agent.py", *options.split())
    multiplied, on_terminal = seen["tools"]
    assert "exited with code 0" in multiplied and multiplied.split()[-1] == "42"
    assert "/dev/pts/" in on_terminal
    assert seen["served"] == "42\n", "by a server that was paused"
    assert seen["restored"] == list(range(256))
