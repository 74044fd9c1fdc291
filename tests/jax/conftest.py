import jax
import pytest

import warploom


@pytest.fixture
def cpu():
    """JAX's CPU back end, and so the simulator."""
    with warploom.simulate(), jax.default_device(jax.devices("cpu")[0]):
        yield jax.devices("cpu")[0]


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    """The device on which JAX puts new arrays."""
    if request.param == "simulator":
        return request.getfixturevalue("cpu")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return jax.devices()[0]
