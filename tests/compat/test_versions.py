import cutlass
from cutlass import CUDA_VERSION


def test_a_program_can_ask_for_the_compilers_version():
    major, minor = CUDA_VERSION.major, CUDA_VERSION.minor
    own, next_minor = f"{major}.{minor}", f"{major}.{minor + 10}"
    assert cutlass.target_version(exact_version=own)
    assert cutlass.target_version(min_version=own, max_version=next_minor)
    assert not cutlass.target_version(min_version=next_minor)
    assert not cutlass.target_version(max_version="9")
    assert not cutlass.target_version(exact_version=next_minor)
