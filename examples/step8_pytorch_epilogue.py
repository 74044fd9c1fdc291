"""Step 8: a fused epilogue in a PyTorch model.

You need not write a GEMM to put your own code in one. An epilogue is a Python function of the
accumulator. It is compiled into the shipped kernel, and runs while that is still in registers, so
a layer is one launch and what lies between never reaches memory. This step needs PyTorch.
"""

import torch
from placement import why_no_gpu

import warploom.torch
from warploom.operators.fusion.activation import swiglu


def gated(accum, bias):
    return swiglu(accum + bias)  # SiLU of one half of the columns, times the other half.


def with_residual(accum, bias, residual):
    return accum + bias + residual


class FeedForward(torch.nn.Module):
    """A transformer's feed-forward block, in two launches."""

    def __init__(self, width, hidden):
        super().__init__()
        self.up = torch.nn.Linear(width, 2 * hidden)
        self.down = torch.nn.Linear(hidden, width)

    def forward(self, x):
        up, down = self.up, self.down
        hidden = warploom.torch.matmul(x, up.weight.T, gated, bias=up.bias)
        return warploom.torch.matmul(
            hidden, down.weight.T, with_residual, bias=down.bias, residual=x
        )

    def reference(self, x):
        """The same in plain PyTorch. An epilogue takes tensors too, so it is its own reference."""
        hidden = gated(x @ self.up.weight.T, self.up.bias)
        return with_residual(hidden @ self.down.weight.T, self.down.bias, x)


def main():
    reason = why_no_gpu()
    print(f"Running on the simulator, since {reason}." if reason else "Running on the GPU.")
    torch.manual_seed(0)
    like = {"device": "cpu" if reason else "cuda", "dtype": torch.float16}
    model = FeedForward(width=64, hidden=64).to(**like)
    x = torch.randn(48, 64, **like)

    y, expected = model(x), model.reference(x)
    torch.testing.assert_close(y, expected, atol=1e-2, rtol=1e-2)
    print("The output is right.")

    # Autograd sees through the epilogues, so the model can be trained.
    weights = [model.up.weight, model.down.weight]
    gradients = [torch.autograd.grad(out.square().sum(), weights) for out in (y, expected)]
    torch.testing.assert_close(*gradients, atol=1e-1, rtol=1e-2)
    print("So are the gradients.")


if __name__ == "__main__":
    main()
