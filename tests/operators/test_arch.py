import pytest

import warploom
from warploom.operators import ArchPortability, TargetSm, metadata, mma
from warploom.operators.utils import device

EVERY = ["80", "89", "90", "90a", "100", "100f", "100a", "103f", "103a", "110a", "120a", "121a"]


@pytest.mark.parametrize(
    ("supported", "implied"),
    [
        (["80"], EVERY),
        (["90"], EVERY[2:]),
        (["90a"], ["90a"]),
        (["100f", "120f"], ["100f", "100a", "103f", "103a", "120a", "121a"]),
        (["103f"], ["103f", "103a"]),
        (["100a"], ["100a"]),
        ([], []),
    ],
)
def test_what_each_target_implies(supported, implied):
    targets = list(map(TargetSm, supported))
    assert [name for name in EVERY if TargetSm(name).supports_operators_from(targets)] == implied


def test_spellings():
    target = TargetSm(100, ArchPortability.FamilyPortable)
    assert target == TargetSm("sm_100f") == TargetSm.ensure("100f") == TargetSm.ensure(target)
    assert (str(target), target.major, target.minor) == ("100f", 10, 0)


@pytest.mark.parametrize("name", ["", "hopper", "90b", "80a", "90f", "9", 9.0, None])
def test_what_is_no_target(name):
    with pytest.raises(ValueError, match="target"):
        TargetSm(name)


def test_a_design_needs_its_mma_its_scheduler_and_its_clusters():
    def targets(instruction, scheduler=None, cluster=(1, 1, 1)):
        shapes = {"tile_shape": (128, 128, 64), "cluster_shape": cluster}
        design = metadata.Sm100DesignMetadata(
            False, True, scheduler, mma_instruction_type=instruction, **shapes
        )
        return list(map(str, TargetSm.get_supported_targets(design)))

    dynamic = metadata.CLCDynamicPersistentTileSchedulerMetadata()
    assert targets(mma.AmpereMma) == ["80"]
    assert targets(mma.AmpereMma, cluster=(2, 1, 1)) == ["90"]
    assert targets(mma.HopperWgmma, metadata.StaticPersistentTileSchedulerMetadata()) == ["90a"]
    assert targets(mma.HopperWgmma, dynamic) == []
    assert targets(mma.BlackwellTcgen05Mma, dynamic) == ["100f", "110f"]


def test_the_device_or_the_environment(monkeypatch):
    monkeypatch.delenv("CUTE_DSL_ARCH", raising=False)
    with warploom.simulate("sm_89"):
        assert device.device_or_env_target_sm() == TargetSm(89)
        assert device.device_or_env_supports("80")
        assert "sm_90a can't run on sm_89" in str(device.device_or_env_supports("90a").error)
        monkeypatch.setenv("CUTE_DSL_ARCH", "sm_103a")
        assert device.device_or_env_supports("100f")
