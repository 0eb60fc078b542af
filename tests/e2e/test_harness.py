"""The controls of the tests' own machinery: the shards, and the collection of sanitizer reports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import sanitizers
from selection import NEVER_SHARDED, SHARDS

TESTS = Path(__file__).parents[1]

FAULTY = """
#include <limits.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    volatile char *volatile bytes = malloc(1);
    volatile int number = INT_MAX;

    if (strcmp(argv[1], "overrun") == 0)
        bytes[argc] = 0;
    if (strcmp(argv[1], "overflow") == 0)
        number += argc;
    for (int i = 0; i < 100 && strcmp(argv[1], "leak") == 0; i++)
        bytes = malloc(1);
    free((char *)bytes);
    return 0;
}
"""


def run_pytest(*arguments, **options):
    """In a run of its own, which shares no locks with this one."""
    env = {name: value for name, value in os.environ.items() if name != "RAMET_TEST_RUN"}
    env["PYTHONPATH"] = f"{TESTS}:{TESTS / 'support'}"
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


def collected(*options):
    result = run_pytest("--collect-only", TESTS / "e2e", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    return {line for line in result.stdout.splitlines() if "::" in line}


@pytest.mark.long
def test_each_test_runs_always_or_in_exactly_one_shard():
    runs = [collected("--shard", str(number)) for number in SHARDS]
    always = set.intersection(*runs)
    assert all(run > always for run in runs)
    assert sorted([*always, *(test for run in runs for test in run - always)]) == sorted(
        collected()
    )
    for name in NEVER_SHARDED:
        file, _, test = name.partition("::")
        assert f"def {test}" in (TESTS / file).read_text(), name


@pytest.mark.parametrize(
    ("name", "shards", "refusal"),
    [
        ("test_other.py", [9], "exactly one of the shards"),
        ("test_other.py", [1, 2], "exactly one of the shards"),
        ("test_crashes.py", [1], "cannot be in a shard"),
    ],
)
def test_a_shard_that_would_hide_a_test_is_refused(tmp_path, name, shards, refusal):
    markers = "".join(f"@pytest.mark.shard({number})\n" for number in shards)
    (tmp_path / "e2e").mkdir()
    (tmp_path / "e2e" / name).write_text(f"import pytest\n{markers}def test_it(): pass\n")
    result = run_pytest("-p", "selection", cwd=tmp_path)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert refusal in result.stderr


def test_any_sanitizer_report_fails_its_test_even_if_nobody_sees_the_process_end(tmp_path):
    program = tmp_path / "faulty"
    build = ["cc", "-fsanitize=address,undefined", "-xc", "-", "-o", program]
    subprocess.run(build, input=FAULTY, text=True, check=True)
    assert sanitizers.is_sanitized(program)
    (tmp_path / "test_it.py").write_text(
        "import pytest, subprocess\n"
        "@pytest.mark.parametrize('fault', ['none', 'overrun', 'overflow', 'leak'])\n"
        f"def test_it(fault): subprocess.run(['{program}', fault])\n"
    )
    output = run_pytest("-p", "conftest", "-rE", cwd=tmp_path).stdout
    failed = [line.split()[1] for line in output.splitlines() if line.startswith("ERROR test_it")]
    assert failed == [f"test_it.py::test_it[{one}]" for one in ("overrun", "overflow", "leak")]
    for cause in ("heap-buffer-overflow", "add_overflow", "detected memory leaks"):
        assert cause in output


def test_a_notice_about_an_ending_thread_is_no_report_and_hides_none(tmp_path):
    notices = (
        "==8==Unable to get registers from thread 7.\n"
        "==8==Running thread 7 was not suspended. False leaks are possible.\n"
    )
    leak = "==6==ERROR: LeakSanitizer: detected memory leaks\n"
    for report in ("", leak):
        (tmp_path / "report.6").write_text(notices + report)
        assert sanitizers.take_reports(tmp_path) == report
