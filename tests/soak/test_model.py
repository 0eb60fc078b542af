"""The soak's control: the model must object to what no race explains."""

import pytest
from model import CUT, DONE, FAILED, GONE, LOST, PAUSED, Call, Contents, Subject, lost_writes


@pytest.mark.parametrize(
    ("others", "possible"),
    [
        ([], {DONE}),
        ([("remove", 1, 2, DONE)], {GONE}),
        ([("remove", 1, 15, DONE)], {DONE, GONE}),
        ([("remove", 1, 2, LOST)], {DONE, GONE}),
        ([("remove", 21, 22, DONE)], {DONE}),
        ([("pause", 1, 2, DONE)], {PAUSED}),
        ([("pause", 1, 2, FAILED)], {DONE}),
        ([("pause", 1, 2, DONE), ("resume", 3, 4, DONE)], {DONE}),
        ([("pause", 1, 4, DONE), ("resume", 2, 3, DONE)], {DONE, PAUSED}),
        ([("pause", 11, 12, DONE), ("resume", 13, 14, DONE)], {DONE, PAUSED, CUT}),
    ],
)
def test_only_a_race_explains_a_refusal(others, possible):
    sandbox = Subject("s", Contents(), calls=[Call(*other) for other in others])
    outcomes = (DONE, GONE, PAUSED, CUT, FAILED)
    assert {one for one in outcomes if sandbox.explains(Call("exec", 10, 20, one))} == possible


def test_a_synced_write_must_stay_and_an_unacknowledged_one_may():
    assert not lost_writes(["a", "b"], ["a", "unacknowledged", "b"])
    assert lost_writes(["a", "b"], ["a"]) == ["b"]
    assert lost_writes(["a", "b"], ["b", "a"])
