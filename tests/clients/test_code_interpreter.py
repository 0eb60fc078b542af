"""code-interpreter-v1 under E2B's code-interpreter SDKs."""

import base64
import json

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox
from harness import Ramet, eventually

# One worker, so that the template is built once. That alone takes minutes.
pytestmark = [pytest.mark.xdist_group("interpreter"), pytest.mark.shard(4)]

DRAW = "[random.random(), numpy.random.rand(), generator.random(), seeded.random()]"


@pytest.fixture(scope="module")
def served_home(area, cache, template):
    ramet = Ramet(area / "ramet", area / "interpreter", cache).copy_from(template)
    ramet.configure("[builds]\nnetwork = none\n")
    try:
        said = ramet.fails("create", "--from", "code-interpreter-v1")
        assert "run: ramet setup --code-interpreter" in said
        with ramet.start("setup", "--code-interpreter") as setup:
            out, log = setup.communicate()
        assert b"template code-interpreter-v1" in out, log
        yield ramet
    finally:
        ramet.stop()


@pytest.fixture
def box():
    return Sandbox.create(allow_internet_access=False, envs={"GIVEN": "to the 'sandbox'"})


def chart(box, code):
    execution = box.run_code(f"import matplotlib.pyplot as plt, pandas\n{code}\nplt.show()")
    assert not execution.error, execution.error.traceback
    assert base64.b64decode(execution.results[0].png).startswith(b"\x89PNG")
    return execution.results[0].chart


def test_a_kernel_from_the_template_trusts_the_authority_of_header_rules(box):
    box.update_network({"allow_internet_access": False, "rules": {"site.test": []}})
    bundle = box.run_code("import os; print(open(os.environ['REQUESTS_CA_BUNDLE']).read())")
    assert box.files.read("/run/ramet/tls/authority.pem") in "".join(bundle.logs.stdout)
    assert box.get_info().network["rules"] == {"site.test": [{"transform": {"headers": {}}}]}


def test_results_output_errors_and_variables(box):
    first = box.run_code(
        "import os, sys; print('out'); print('err', file=sys.stderr); x = 6; x * 7"
    )
    assert (first.text, first.execution_count) == ("42", 1)
    assert (first.logs.stdout, first.logs.stderr) == (["out\n"], ["err\n"])

    error = box.run_code("x / 0").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "x / 0" in error.traceback

    table = box.run_code("import pandas; pandas.DataFrame({'a': [1.5, None]})").results[0]
    assert table.data == {"a": [1.5, None]}
    assert "<table" in table.html
    assert box.run_code("{'n': [x]}").results[0].json == {"n": [6]}
    assert box.run_code("!pwd").logs.stdout == ["/home/user\r\n"]
    box.files.write(".local/lib/python3.11/site-packages/installed_later.py", "value = 5")
    assert box.run_code("import installed_later; installed_later.value").text == "5"

    read = "[os.getenv(name) for name in ('GIVEN', 'OWN', 'E2B_SANDBOX_ID')]"
    own = box.run_code(read, envs={"GIVEN": "hidden", "OWN": "1"})
    assert own.results[0].json == ["hidden", "1", box.sandbox_id]
    assert box.run_code(read).results[0].json == ["to the 'sandbox'", None, box.sandbox_id]


def test_charts_come_with_their_data(box):
    line = chart(
        box, "plt.plot([1, 2], [3, 5], label='up'); plt.xlabel('Time (s)'); plt.title('T')"
    )
    assert (line.type, line.title, line.x_unit) == ("line", "T", "s")
    assert [(one.label, one.points) for one in line.elements] == [("up", [(1, 3), (2, 5)])]

    bars = chart(box, "pandas.DataFrame({'p': [1, 2], 'q': [3, 4]}, ['a', 'b']).plot.barh()")
    assert [(one.group, one.label, one.value) for one in bars.elements] == [
        ("p", "a", 1),
        ("p", "b", 2),
        ("q", "a", 3),
        ("q", "b", 4),
    ]

    [one] = chart(box, "plt.boxplot([1, 2, 3, 4, 50], labels=['only'], showmeans=True)").elements
    assert (one.label, one.min, one.median, one.max, one.outliers) == ("only", 1, 3, 4, [50])

    days = "pandas.Series([1, 2], pandas.date_range('2020-01-01', periods=2)).plot(ax=b)"
    both = chart(box, f"_, (a, b) = plt.subplots(2); a.scatter(['u'], [7]); {days}")
    assert [one.type for one in both.elements] == ["scatter", "line"]
    assert both.elements[0].elements[0].points == [("u", 7)]
    assert both.elements[1].elements[0].points[1] == ("2020-01-02T00:00:00", 2)


def test_contexts_are_apart_and_can_be_restarted_and_removed(box):
    context = box.create_code_context(cwd="/tmp")
    box.run_code("x = 'default'")
    assert box.run_code("x", context=context).error.name == "NameError"
    assert box.run_code("import os; x = os.getcwd(); x", context=context).text == "/tmp"

    box.restart_code_context(context)
    assert box.run_code("x", context=context).error.name == "NameError"
    assert context.id in [one.id for one in box.list_code_contexts()]
    box.remove_code_context(context)
    with pytest.raises(NotFoundException):
        box.run_code("1", context=context)
    assert box.run_code("x").text == "default"

    with pytest.raises(SandboxException, match="no Jupyter kernel for 'java'.*it has python"):
        box.run_code("1", language="java")
    with pytest.raises(SandboxException, match="'/absent' is no folder"):
        box.create_code_context(cwd="/absent")


def test_a_cell_ends_with_its_caller_and_a_dead_kernel_is_replaced(box):
    with pytest.raises(TimeoutException):
        box.run_code("import time; kept = 1; time.sleep(1000)", timeout=5)
    assert box.run_code("kept").text == "1"
    assert box.run_code("import os; os._exit(1)").error.name == "KernelDied"
    assert box.run_code("kept").error.name == "NameError"


def test_a_fork_keeps_the_variables_and_renews_the_randomness(box, served):
    box.run_code(
        "import numpy, os, random\n"
        "generator, seeded, notes = numpy.random.default_rng(), random.Random(1), ['parent']"
    )
    children = box.fork(count=2)
    for child in children:
        notes = child.run_code("notes + [os.environ['E2B_SANDBOX_ID']]").results[0].json
        assert notes == ["parent", child.sandbox_id]
    draws = [one.run_code(DRAW).results[0].json for one in (box, *children)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [3, 3, 3, 1]
    served("fork", box.sandbox_id, "--strict")


def test_only_the_holder_of_the_token_runs_code(box, served):
    def status(port, **headers):
        headers |= {"e2b-sandbox-id": box.sandbox_id, "e2b-sandbox-port": str(port)}
        return served.http("GET", "/contexts", None, headers)[0]

    box.commands.run("python3 -m http.server 8000", background=True)
    eventually(lambda: status(8000) == 404, "another port to answer anybody")
    assert status(49999) == 403
    assert status(49999, **{"e2b-traffic-access-token": box.traffic_access_token}) == 200


def test_the_javascript_sdk(node):
    assert json.loads(node("tests/clients/javascript_interpreter.mjs")) == {
        "inherited": "42",
        "apart": "NameError",
        "printed": ["20\n"],
        "angles": [270, 90],
    }
