import pytest

from warploom import runtime, utils


def test_the_device_describes_itself(device):
    info = utils.HardwareInfo()
    multiprocessors = info.get_device_multiprocessor_count()
    assert multiprocessors == runtime.device_properties(runtime.choose_device(())).sm_count
    assert info.get_max_active_clusters(1) == multiprocessors
    assert 1 <= info.get_max_active_clusters(2) <= multiprocessors // 2
    assert utils.hardware_info.HardwareInfo(device_id=0).get_l2_cache_size_in_bytes() > 1 << 20
    with pytest.raises(ValueError, match="no device 99"):
        utils.HardwareInfo(99)
