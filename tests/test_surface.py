"""The public interface is what `surface.txt` lists, so that any change to it shows in a diff."""

import pytest
import surface


@pytest.fixture(scope="module")
def lines():
    """What is listed, and what is there."""
    return set(surface.LISTING.read_text("utf-8").splitlines()), set(surface.listing())


def test_nothing_public_is_removed_or_changed(lines):
    listed, present = lines
    broken = sorted(listed - present)
    assert not broken, "programs may rely on these; if the break is meant, run `make surface`"


def test_nothing_becomes_public_by_accident(lines):
    listed, present = lines
    assert not sorted(present - listed), "hide these, or list them with `make surface`"
