import pytest

from warploom.cli.scoreboard.quantizing import Quantizing


@pytest.mark.parametrize(
    ("scaling", "transposed", "bytes_each"),
    [("1x128", True, 4), ("row", True, 6), ("row", False, 3)],
)
def test_the_copy_moves_as_many_bytes(scaling, transposed, bytes_each):
    contest = Quantizing(32, 136, scaling, transposed).contest("cpu")
    assert 2 * contest.peer().nbytes == 32 * 136 * bytes_each


def test_both_copies_are_checked(simulator):
    row = Quantizing(32, 136, "1x128", transposed=True)
    contest = row.contest("cpu")
    made = contest.ours()
    assert contest._replace(ours=lambda: made).errors()[0] < row.tolerance
    made.scale_t.mul_(2)
    assert contest._replace(ours=lambda: made).errors()[0] > 0.9
