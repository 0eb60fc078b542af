"""smolagents, through its E2B executor, which runs on the code interpreter."""

import pytest

pytestmark = [
    pytest.mark.usefixtures("interpreter"),
    pytest.mark.shard(4),
    pytest.mark.xdist_group("interpreter"),
]


def test_a_code_agent_uses_tools_and_variables_and_sees_its_errors(frameworks):
    seen = frameworks.script("smolagents", "smol_agent.py")
    assert seen["answer"] == {"product": 42}
    assert "true" in seen["printed"]
    assert "ZeroDivisionError" in seen["error"]


def test_the_oldest_sdk_that_the_docs_name_runs_code(frameworks):
    code = "import e2b_code_interpreter as e2b; print(e2b.Sandbox.create().run_code('6 * 7').text)"
    assert frameworks("old-interpreter", "python", "-c", code) == "42\n"
