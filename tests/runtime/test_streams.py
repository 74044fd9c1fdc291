import pytest
import torch
from cuda.bindings import driver, runtime

from warploom.runtime import current_stream, is_stream, stream_handle


class ProtocolStream:
    def __cuda_stream__(self):
        return 0, 77


class AttributeStream:
    cuda_stream = 77


@pytest.mark.parametrize(
    "stream", [driver.CUstream(77), runtime.cudaStream_t(77), ProtocolStream(), AttributeStream()]
)
def test_streams_give_their_handles(stream):
    assert is_stream(stream)
    assert stream_handle(stream) == 77


def test_an_integer_is_a_handle_but_not_a_stream():
    assert stream_handle(5) == 5
    assert not is_stream(5)


@pytest.mark.parametrize(
    ("value", "error"), [(-1, ValueError), (1.0, TypeError), (True, TypeError), (None, TypeError)]
)
def test_other_things_are_refused(value, error):
    with pytest.raises(error, match="CUDA stream"):
        stream_handle(value)


def test_the_current_stream_is_torchs_once_it_uses_a_gpu(torch_streams, monkeypatch):
    torch_streams[1] = 99
    assert current_stream(1) == 99
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert current_stream(1) == 0
