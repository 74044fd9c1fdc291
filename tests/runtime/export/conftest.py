import pytest
from runtime.c_driver import CDriver


@pytest.fixture
def cache_folder():
    """These tests share the session's cache, so that the interpreter is compiled once."""


@pytest.fixture
def c(gpu, tmp_path):
    return CDriver(gpu, tmp_path)
