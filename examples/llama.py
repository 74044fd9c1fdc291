"""A small Llama, with a dense block and a mixture of experts, that trains on warploom's ops.

    python examples/llama.py            # Tiny: it runs on the simulator if there is no GPU.
    python examples/llama.py --large    # For a GPU. It also times a step.
    python examples/llama.py --fp8 blockwise    # In FP8, beside BF16: 200 steps on a GPU.

Every weight is multiplied by one of warploom's kernels, and the work that follows a GEMM is that
kernel's epilogue, in both passes. Attention is warploom's on a Hopper, real or simulated. PyTorch
does it on other GPUs, and always does the embedding, the norms and the optimiser. The model learns
this file's text, beside a copy that runs on `llama_reference.py`.

With an FP8 recipe the copy is this same model in BF16, and both learn Python's standard library,
which is too long to learn by heart. The router and the logits stay in BF16.
"""

import argparse
import sysconfig
from pathlib import Path
from typing import NamedTuple

import llama_reference
import torch
import torch.nn.functional as F
from placement import why_no_gpu
from torch import nn

import warploom.torch as wt
from warploom import runtime
from warploom.operators.fusion.activation import rope, swiglu
from warploom.testing import timing


class Config(NamedTuple):
    vocabulary: int = 256
    width: int = 64
    heads: int = 2
    kv_heads: int = 1
    head_dim: int = 64
    inner: int = 64  # Of the dense block's MLP.
    experts: int = 4
    expert_inner: int = 32
    top_k: int = 2
    batch: int = 2
    length: int = 16
    steps: int = 3
    learning_rate: float = 3e-3
    is_hopper: bool = True
    fp8: str | None = None


MEDIUM = Config(256, 512, 4, 2, 128, 1536, 8, 256, 2, 16, 256, 200, 3e-4)
LARGE = Config(32768, 2048, 16, 4, 128, 8192, 32, 1024, 4, 4, 2048, 30, 2e-4)


def new_weight(*shape):
    """Return weights as `nn.Linear` holds them, with the inputs last."""
    return nn.Parameter(torch.randn(shape) * 0.5 * shape[-1] ** -0.5)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = config.heads, config.kv_heads, config.kv_heads
        self.head_dim = config.head_dim
        self.is_hopper, self.fp8 = config.is_hopper, config.fp8
        self.norm = nn.RMSNorm(config.width, 1e-5)
        self.w_qkv = new_weight(sum(self.heads) * self.head_dim, config.width)
        self.w_out = new_weight(config.width, config.heads * self.head_dim)

    def rotate(self, accum, cos, sin):
        """An epilogue: RoPE on the columns of Q and K, which come before those of V."""
        return rope(accum, cos, sin, self.head_dim, columns=sum(self.heads[:2]) * self.head_dim)

    def attend(self, qkv):
        q, k, v = qkv.unflatten(-1, (-1, self.head_dim)).split(self.heads, 2)
        if self.is_hopper:
            return wt.attention(q, k, v, causal=True).flatten(2)  # The slices need no copy.
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)

    def forward(self, x, cos, sin):
        qkv = wt.matmul(self.norm(x), self.w_qkv.T, self.rotate, fp8=self.fp8, cos=cos, sin=sin)
        return wt.matmul(
            self.attend(qkv), self.w_out.T, lambda accum, x: accum + x, fp8=self.fp8, x=x
        )


class Dense(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.fp8 = config.fp8
        self.norm = nn.RMSNorm(config.width, 1e-5)
        self.w_in = new_weight(2 * config.inner, config.width)  # The gate's rows, then the others.
        self.w_out = new_weight(config.width, config.inner)

    def forward(self, x):
        return x + wt.mlp(self.norm(x), self.w_in, self.w_out, swiglu, fp8=self.fp8)


class Experts(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.top_k, self.fp8 = config.top_k, config.fp8
        self.norm = nn.RMSNorm(config.width, 1e-5)
        self.w_router = new_weight(config.experts, config.width)
        self.w_in = new_weight(config.experts, 2 * config.expert_inner, config.width)
        self.w_out = new_weight(config.experts, config.width, config.expert_inner)

    def forward(self, x):
        tokens = self.norm(x).flatten(0, 1)
        scores, ids = wt.linear(tokens, self.w_router).topk(self.top_k)
        mixed = wt.moe(tokens, self.w_in, self.w_out, ids, scores.softmax(-1), swiglu, fp8=self.fp8)
        return x + mixed.view_as(x)


class Llama(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embedding = nn.Embedding(config.vocabulary, config.width)
        self.attention = nn.ModuleList([Attention(config), Attention(config)])
        self.feed_forward = nn.ModuleList([Dense(config), Experts(config)])
        self.norm = nn.RMSNorm(config.width, 1e-5)
        self.w_head = new_weight(config.vocabulary, config.width)
        frequencies = 10_000 ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        angles = torch.arange(config.length)[:, None] * frequencies
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, tokens, targets):
        """Return the mean loss."""
        x = self.embedding(tokens)
        for attention, feed_forward in zip(self.attention, self.feed_forward):
            x = feed_forward(attention(x, self.cos, self.sin))
        return wt.linear_cross_entropy(self.norm(x), self.w_head, targets)


def batches(config, device):
    """Yield random passages of some Python as bytes, and for each byte the next."""
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    files = library if config.fp8 else [Path(__file__)]
    text = torch.frombuffer(bytearray().join(map(Path.read_bytes, files)), dtype=torch.uint8)
    passages = text.unfold(0, config.length + 1, 1)
    for _ in range(config.steps):
        chosen = passages[torch.randint(len(passages), (config.batch,))].to(device, torch.int64)
        yield chosen[:, :-1], chosen[:, 1:]


def train(model, loss_of, data, learning_rate):
    """Yield the loss of each step."""
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    for tokens, targets in data:
        loss = loss_of(model, tokens, targets)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield loss.item()


def print_step_times(model, batch):
    """Time a forward and a backward pass by the wall clock, and find what memory it adds."""
    contenders = {
        "warploom": Llama.forward,
        "warploom, compiled": torch.compile(Llama.forward, fullgraph=True),
        "PyTorch": llama_reference.loss,
        "PyTorch, compiled": torch.compile(llama_reference.loss, fullgraph=True),
    }
    for name, loss_of in contenders.items():

        def step(loss_of=loss_of):
            loss_of(model, *batch).backward()
            model.zero_grad()

        step()
        torch.cuda.reset_peak_memory_stats()
        (microseconds,) = timing.wall_clock([step])
        added = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        print(f"{name:20}{microseconds / 1000:7.2f} ms{added >> 20:7} MiB")


def main(is_large=False, fp8=None):
    reason = why_no_gpu()
    if reason and is_large:
        raise SystemExit(f"--large needs a GPU, but {reason}.")
    print(f"Running on the simulator, since {reason}." if reason else "Running on the GPU.")
    config = LARGE if is_large else MEDIUM if fp8 and not reason else Config()
    device = "cpu" if reason else "cuda"
    target = runtime.choose_device([None if reason else torch.cuda.current_device()]).target
    config = config._replace(is_hopper=str(target) == "sm_90a", fp8=fp8)
    torch.manual_seed(0)
    with torch.device(device):
        model, twin = Llama(config).bfloat16(), Llama(config._replace(fp8=None)).bfloat16()
    twin.load_state_dict(model.state_dict())
    data, rate = list(batches(config, device)), config.learning_rate

    runs = (model, Llama.forward), (twin, Llama.forward if fp8 else llama_reference.loss)
    ours, theirs = ("FP8", "BF16") if fp8 else ("warploom", "PyTorch")
    print(f"step{ours:>10}{theirs:>10}")
    for step, (loss, expected) in enumerate(zip(*[train(*run, data, rate) for run in runs])):
        print(f"{step:4}{loss:10.4f}{expected:10.4f}")
        torch.testing.assert_close(loss, expected, atol=0, rtol=0.02)
    print(f"The losses follow {theirs}'s.")
    if is_large:
        print_step_times(model, data[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small Llama on warploom's ops.")
    parser.add_argument("--large", action="store_true", help="train at a real size, and time it")
    parser.add_argument(
        "--fp8", choices=["tensorwise", "rowwise", "blockwise"], help="train in FP8, by this recipe"
    )
    arguments = parser.parse_args()
    main(arguments.large, arguments.fp8)
