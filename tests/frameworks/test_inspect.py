"""Inspect, through the E2B provider of inspect-sandboxes."""

import json

import pytest

pytestmark = pytest.mark.shard(8)

# The checks that fail at E2B too, and why.
FAILING_AT_E2B = {
    "test_read_file_not_allowed": "the provider reads as root",
    "test_write_text_file_without_permissions": "the provider writes as root",
    "test_write_binary_file_without_permissions": "the provider writes as root",
    "test_read_file_as_user": "the provider's read_file takes no user",
    "test_write_file_as_user": "the provider's write_file takes no user",
    "test_exec_permission_error": "the provider returns the shell's status 126 and does not raise",
    "test_exec_as_nonexistent_user": "the provider lets the SDK's AuthenticationException through",
    "test_exec_large_command": "the provider joins a command into one argument, of over 1 MiB",
    "test_exec_timeout_not_raised_on_fast_signal_death": "the provider passes on E2B's status -1",
}


def test_the_self_checks_pass_wherever_they_pass_at_e2b(frameworks):
    errors = frameworks.self_check("e2b")
    assert len(errors) >= 50
    assert {check for check in errors if errors[check]} == set(FAILING_AT_E2B), errors


def test_an_evaluation_on_an_image_finds_its_samples_files(frameworks):
    compose = frameworks.folder / "compose.yaml"
    compose.write_text(json.dumps({"services": {"default": {"image": "base"}}}))
    command = "expr $(cat factor) '*' 7"
    assert frameworks.script("inspect", "inspect_eval.py", "e2b", compose, command) == ["42", "42"]
