import pytest
from runtime.programs import GPU, SIMULATOR, empty, host, kernel, planned, use

from warploom import ir
from warploom.errors import CompileError
from warploom.runtime import CudaError, Device, simulate


@pytest.mark.parametrize("chosen", [GPU, SIMULATOR])
@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        ({"block": (0, 1, 1)}, "at least 1"),
        ({"block": (-1, -1, 1)}, "at least 1"),
        ({"block": (64, 17, 1)}, "1088 threads"),
        ({"block": (1, 1, 65)}, "larger than the limit"),
        ({"block": (256, 1, 1), "max_threads": 128}, "128 threads at most"),
        ({"grid": (-1, 1, 1)}, "negative"),
        ({"grid": (1, 65536, 1)}, "larger than the limit"),
        ({"grid": (1, 1, 65536)}, "larger than the limit"),
        ({"grid": (2, 3, 1), "cluster": (1, 2, 1)}, "not divisible"),
        ({"cluster": (0, 1, 1)}, "at least 1"),
        ({"grid": (32, 1, 1), "cluster": (32, 1, 1)}, "limit is 16"),
        ({"smem": 227 * 1024 + 1}, "can have 232448"),
        ({"smem": 100, "allocated": 128}, "allocates 128 bytes"),
        ({"smem": -1}, "given -1"),
        ({"carveout": 101}, "percentage"),
    ],
)
def test_a_bad_launch_is_refused_before_any_is_made(gpu, chosen, launch, cause):
    def body():
        with kernel(grid=(1, 1, 1)):
            pass
        with kernel(**launch):
            pass

    with pytest.raises(ValueError, match=rf"(?s)cannot launch work: .*{cause}.*programs\.py:\d+"):
        host([], body).run(chosen, [], [])
    assert not gpu.launches


def test_the_limits_themselves_are_allowed(gpu):
    launch = {"grid": (2**31 - 16, 65535, 65535), "block": (16, 1, 64), "cluster": (16, 1, 1)}
    empty(**launch, smem=227 * 1024).run(GPU, [], [])
    assert gpu.launches[0].function.settings["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"]


def test_limits_are_the_targets(no_gpu):
    with pytest.raises(ValueError, match="clusters need sm_90"):
        empty(grid=(2, 1, 1), cluster=(2, 1, 1), target=ir.SM_80).run(SIMULATOR, [], [])
    with pytest.raises(ValueError, match="sm_89 can have 101376"):
        empty(smem=110_000, target=ir.SM_89).run(SIMULATOR, [], [])


@pytest.mark.parametrize("grid", [(0, 1, 1), (4, 0, 1), (1, 1, 0)])
def test_an_empty_grid_launches_nothing(gpu, grid):
    planned(empty(grid=grid), GPU, [], [])()
    assert not gpu.launches


@pytest.mark.parametrize(
    ("code", "device", "runs"),
    [
        ("sm_90", "sm_90a", True),
        ("sm_80", "sm_89", True),
        ("sm_100f", "sm_103a", True),
        ("sm_100a", "sm_103a", False),
        ("sm_89", "sm_80", False),
        ("sm_80", "sm_90a", False),
        ("sm_90a", "sm_100a", False),
    ],
)
def test_code_runs_only_on_a_device_that_has_its_instructions(gpu, code, device, runs):
    program, target = empty(grid=(0, 1, 1), target=ir.Target.parse(code)), ir.Target.parse(device)
    for chosen in (Device(0, target), Device(None, target)):
        with simulate(device):
            if runs:
                assert program.run(chosen, [], []) == ()
                continue
            with pytest.raises(ValueError, match=f"compiled for {code}, and can't run on"):
                program.run(chosen, [], [])


def test_a_cooperative_grid_must_be_resident_on_the_simulator_too():
    def launch(blocks):
        empty(grid=(blocks, 1, 1), smem=100_000, cooperative=True).run(SIMULATOR, [], [])

    with simulate(multiprocessors=3):
        launch(6)
        with pytest.raises(CudaError, match="only 6 can be resident") as caught:
            launch(7)
    assert caught.value.error_code == 720


def taking(types):
    def body(*values):
        with kernel():
            for value in values:
                use(value)

    return host(types, body)


def test_parameters_are_limited_as_nvrtc_limits_them():
    # Each byte is padded to the word that follows it.
    types = [ir.U8, ir.U64] * 2047 + [ir.U64, ir.U32]
    most, too_many = taking(types), taking([*types, ir.U8])
    most.run(SIMULATOR, [], [0] * len(types))
    assert most.kernels[0].cubin
    with pytest.raises(ValueError, match="32765 bytes, and the limit is 32764"):
        too_many.run(SIMULATOR, [], [0] * (len(types) + 1))
    with pytest.raises(CompileError, match="parameter space"):
        too_many.kernels[0].compile()
