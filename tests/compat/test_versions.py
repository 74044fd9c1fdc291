import cutlass
from cutlass import CUDA_VERSION
from packaging.version import Version

from warploom.compat import versions


def test_a_program_can_ask_for_the_compilers_version():
    major, minor = CUDA_VERSION.major, CUDA_VERSION.minor
    own, next_minor = f"{major}.{minor}", f"{major}.{minor + 10}"
    assert cutlass.target_version(exact_version=own)
    assert cutlass.target_version(min_version=own, max_version=next_minor)
    assert not cutlass.target_version(min_version=next_minor)
    assert not cutlass.target_version(max_version="9")
    assert not cutlass.target_version(exact_version=next_minor)


def test_the_version_changes_with_all_that_a_cached_kernel_depends_on(monkeypatch):
    seen = [cutlass.__version__]
    assert seen == [cutlass.__version__]
    for arch in ("sm_90a", "sm_100a"):
        with cutlass.simulate(arch):
            seen.append(cutlass.__version__)
    monkeypatch.setenv("WARPLOOM_COMPILE_OPTIONS", "--fmad false")
    seen.append(cutlass.__version__)
    monkeypatch.setattr(versions, "source_identity", lambda: "other")
    seen.append(cutlass.__version__)
    assert len(set(seen)) == len(seen)
    assert {Version(each).public for each in seen} == {"4.7.0"}
