"""E2B's JavaScript SDK."""


def test_the_javascript_sdk(node):
    report = node("tests/clients/javascript_sdk.mjs", "--test-reporter=tap")
    assert "# pass 5\n# fail 0\n" in report
