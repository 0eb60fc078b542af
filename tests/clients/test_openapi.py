"""docs/openapi.yaml against the route table, and against a daemon under schemathesis."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent.parent
SPEC = ROOT / "docs/openapi.yaml"

# Left out, since they would end the run, never end, or take minutes and the network.
DISRUPTIVE = "/(shutdown|setup|audit|events|WatchDir)$"
# Left out, since a made-up reference or URL could name any host.
PULLING = (
    "POST /ramet/v1/images",
    "POST /v2/templates/{name}/builds/{build}",
    "POST /events/webhooks",
    "PATCH /events/webhooks/{name}",
)
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,ignored_auth"
)
CONFIG = """
[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", "501", "502", "507"]

# A real sandbox, for all that would not end it.
[[operations]]
exclude-name-regex = "^DELETE|/(timeout|paused-retention|connect|resume)$"
parameters = {{ "path.id" = "{other}" }}
"""


def test_the_file_has_every_route_and_no_other():
    table = re.findall(r'\{ "([A-Z]+)", "(/[^"]*)"', (ROOT / "src/daemon/routes.c").read_text())
    described = [
        (method.upper(), re.sub(r"\{\w+\}", "*", path))
        for path, item in yaml.safe_load(SPEC.read_text())["paths"].items()
        for method in item.keys() - {"parameters"}
    ]
    assert len(table) > 50
    assert sorted(described) == sorted(table)


@pytest.mark.shard(5)
def test_schemathesis_finds_no_fault(new_home, tmp_path):
    # With room for no more, a create is read and checked, and then refused.
    ramet = new_home().configure("[limits]\nmax_sandboxes = 2\n")
    variables = ramet.json("env")
    sandbox, other = ramet("create"), ramet("create")
    headers = ramet.access(sandbox) | {"x-api-key": variables["E2B_API_KEY"]}
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(other=other))
    pid = ramet.daemon_pid()
    result = subprocess.run(
        [
            *(
                Path(sys.prefix) / "bin/schemathesis",
                "run",
                SPEC,
                "--url",
                variables["E2B_API_URL"],
            ),
            *("--checks", CHECKS, "--exclude-path-regex", DISRUPTIVE),
            *(f"--exclude-name={name}" for name in PULLING),
            *("--phases", "coverage,fuzzing", "--max-examples", "15", "--seed", "7"),
            "--request-timeout=120",
            *(f"--header={name}: {value}" for name, value in headers.items()),
        ],
        cwd=tmp_path,
        env=os.environ
        | {
            "NO_COLOR": "1",
            "SCHEMATHESIS_HOOKS": "schemathesis_hooks",
            "PYTHONPATH": f"{ROOT}/tests/support:{ROOT}/tests/clients",
        },
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-20000:]
    assert ramet.daemon_pid() == pid
    assert ramet("exec", sandbox, "--cwd", "/", "--", "echo", "alive") == "alive"
