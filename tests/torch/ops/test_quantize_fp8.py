import pytest
import torch

from warploom.operators import ScaleMode
from warploom.torch import scaled_matmul
from warploom.torch.ops.quantize_fp8 import QuantizeFp8, quantized

E4M3, RUNS = torch.float8_e4m3fn, ScaleMode.Blockwise1x128


def test_fake_results_are_laid_out_as_real_ones(place):
    x = torch.randn(5, 136, dtype=torch.bfloat16, device=place)
    offsets = torch.tensor([2, 5], dtype=torch.int32, device=place)
    for given in [None, offsets]:
        options = RUNS.name, E4M3, True, True, given
        real = QuantizeFp8.op(x, *options, None)
        fake = QuantizeFp8.op(
            x.to("meta"), *options[:-1], given if given is None else given.to("meta"), None
        )
        assert [(y.shape, y.stride(), y.dtype) for y in real] == [
            (y.shape, y.stride(), y.dtype) for y in fake
        ]


@pytest.mark.gpu
def test_it_is_compiled_with_any_sizes_and_replayed_in_a_graph():
    def product(x, w):
        a, b = quantized(x, RUNS, E4M3), quantized(w, ScaleMode.Blockwise128x128, E4M3)
        return scaled_matmul(a.q, b.q.mT, a.scale, b.scale.mT, RUNS, ScaleMode.Blockwise128x128)

    w = torch.randn(200, 392, dtype=torch.bfloat16, device="cuda")
    compiled = torch.compile(product, fullgraph=True, dynamic=True)
    for rows in (77, 256):
        x = torch.randn(rows, 392, dtype=torch.bfloat16, device="cuda")
        assert torch.equal(compiled(x, w), product(x, w))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = product(x, w)
    x.normal_()
    graph.replay()
    exact = x.float() @ w.float().T
    assert (found - exact).norm() < 0.05 * exact.norm()
