"""A pytest plugin with the last release's binary, for the tests of upgrades."""

import shutil
from pathlib import Path

import pytest
from harness import give_to_user
from last_release import release_binary


@pytest.fixture(scope="session")
def release(area):
    return give_to_user(Path(shutil.copy(release_binary(optimization=0), area)))
