import numpy as np
import pytest
from one_block import launch

import warploom as wl
from warploom.ir import S32
from warploom.isa.undefined import DroppedStore, Undef


@pytest.mark.filterwarnings("ignore:.*undefined")
def test_an_undefined_value_is_zero_and_a_dropped_store_does_nothing(device):
    def body(out):
        value = Undef(S32, "it is a test", "undefined-value")()
        DroppedStore(S32)(value)
        out[0] = wl.Int32.wrap(value) + out[1]

    out = np.int32([1, 2])
    if device.is_gpu:
        launch(device, body, out)
    else:
        with wl.simulate(allow=["undefined-value"]):
            launch(device, body, out)
    assert out.tolist() == [2, 2]
