"""The options of the whole process."""

import pytest

from warploom.operators import GlobalOptions


def test_options_are_saved_and_restored():
    saved = GlobalOptions().save()
    GlobalOptions().use_tvm_ffi = False
    with pytest.raises(ValueError, match="no option called speed"):
        GlobalOptions().restore(saved | {"speed": 11})
    assert not GlobalOptions().use_tvm_ffi
    GlobalOptions().restore(saved)
    assert GlobalOptions().use_tvm_ffi
