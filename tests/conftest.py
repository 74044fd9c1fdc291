"""Fixtures for every test.

A kernel test takes `device`, and so runs once on the simulator and once on a GPU if there is
one. Without a GPU, `device.run` also compiles the kernels to machine code. See `devices.py`.
"""

import gc
import os
import re
import sys
from collections import defaultdict
from importlib.util import find_spec
from unittest import mock

import pytest
from devices import Device, Gpu

import warploom
from warploom import ir, runtime
from warploom.simulator import semantics

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with torch.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
gc.set_threshold(50_000, 20)  # With Python's own, collecting takes a seventh of the tests' time.
for _name in ("torch", "jax"):
    if not find_spec(_name).origin:  # It is not installed, and a folder of tests has its name.
        sys.modules[_name] = None


@pytest.fixture(scope="session", autouse=True)
def _compile_cache(tmp_path_factory):
    """Keep the tests out of the user's own cache, unless a folder is asked for."""
    os.environ.setdefault("WARPLOOM_COMPILE_WORKERS", "0")  # A test gets the config that it ranks.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("WARPLOOM_CACHE_DIR", str(shared / "kernels"))


def pytest_addoption(parser):
    parser.addoption("--every-config", action="store_true", help="test all of the GEMM's configs")
    parser.addoption(
        "--oldest-nvrtc", action="store_true", help="the oldest NVRTC is the one loaded"
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` looks at the marks.
def pytest_collection_modifyitems(items):
    sampled = defaultdict(list)
    for item in items:
        if item.get_closest_marker("gpu"):
            if not runtime.gpu_count():
                item.add_marker(pytest.mark.skip(reason="there is no GPU"))
        elif mark := item.get_closest_marker("sampled"):
            sampled[item.nodeid.partition("[")[0], mark.args[0]].append(item)
    for (_, count), cases in sampled.items():
        kept = {at * len(cases) // count for at in range(count)}
        for at, case in enumerate(cases):
            if at not in kept:
                case.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each collection walks all that torch and JAX have loaded.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Only sm_90a has WGMMA, and not every Blackwell has INT8, so such tests skip other GPUs."""
    try:
        return (yield)
    except (warploom.CompileError, ValueError) as error:
        lack = re.search(r"needs sm_(90a|100a or sm_110a), (but|and) the target is", str(error))
        is_expected = lack and (lack[1] == "90a" or "blackwell" in item.fixturenames)
        if is_expected and item.get_closest_marker("gpu"):
            pytest.skip(f"this GPU is not sm_{lack[1]}")
        raise


@pytest.fixture(autouse=True)
def _runs_what_it_claims(request):
    """On the simulator, hold a test to the instructions that its `runs` mark names."""
    mark = request.node.get_closest_marker("runs")
    if mark is None or request.node.get_closest_marker("gpu"):
        yield
        return
    assert {"device", "blackwell"} & set(request.fixturenames), "it would never run on a GPU"
    with mock.patch.object(semantics, "uses_warp", wraps=semantics.uses_warp) as translating:
        yield
    assert set(mark.args) <= {type(call.args[0]).__name__ for call in translating.call_args_list}


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "gpu":
        yield Gpu()
    else:
        yield request.getfixturevalue("simulator")


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def blackwell(request):
    """As `device`, for kernels that need tcgen05: a simulated sm_100a, and such a GPU."""
    if request.param == "simulator":
        yield request.getfixturevalue("blackwell_simulator")
    elif runtime.choose_device([]).target.includes(ir.TCGEN05):
        yield Gpu()
    else:
        pytest.skip("this GPU has no tcgen05")


@pytest.fixture
def blackwell_simulator():
    with warploom.simulate(arch="sm_100a"):
        yield Device()


@pytest.fixture
def simulator():
    """The simulator alone, for kernels that must never reach a GPU."""
    with warploom.simulate():
        yield Device()


@pytest.fixture
def own_operators():
    """Unregister a test's operators. A shipped one registers only once, when it is imported."""
    from warploom.operators.dispatcher import choosing

    families = warploom.operators.CuTeDSLProvider._families
    yield
    for key in [key for key in families if not key[0].startswith("warploom.")]:
        del families[key]
    choosing.forget_choices()
