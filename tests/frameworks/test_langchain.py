"""LangChain's standard tests of a sandbox, through langchain-e2b."""

from xml.etree import ElementTree

import pytest
from frameworks import PROGRAMS

pytestmark = pytest.mark.shard(8)


def test_the_standard_tests_all_pass(frameworks):
    options = ("-c", "/dev/null", "--noconftest", "--asyncio-mode=auto", "-p", "no:cacheprovider")
    suite = PROGRAMS / "langchain_suite.py"
    result = frameworks.run("langchain", "pytest", *options, "--junitxml=report.xml", suite)
    cases = list(ElementTree.parse(frameworks.folder / "report.xml").iter("testcase"))
    assert len(cases) > 80, result.stdout
    assert not [case.get("name") for case in cases if len(case)], result.stdout
