"""Export a GEMM with a fused epilogue, and call it from the C program `call_gemm.c`.

    python examples/export_gemm.py build

It writes build/gemm.h and build/gemm.o, for which it needs a C compiler but no GPU. With a GPU and
PyTorch it also builds the program, and checks that its result has the bits of the call from Python.
"""

import subprocess
import sys
from pathlib import Path

import warploom.operators as ops
from warploom import Float16, Float32, cute, runtime
from warploom.operators.fusion.activation import relu

N, K = 1024, 512  # These are compiled in, and M is not.
PROGRAM = Path(__file__).with_name("call_gemm.c")


def layer(accum, bias, alpha):
    D = relu(alpha * accum + bias)
    return D


def arguments(a, weight, bias, d):
    epilogue = ops.EpilogueArguments(layer, bias=bias, alpha=0.125, D=d)
    return ops.GemmArguments(a, weight, d, Float32, epilogue=epilogue)


def export(folder):
    """Write the header and the object file, and return the operator that they are of."""

    def fake(dtype, shape, stride):
        return cute.runtime.make_fake_tensor(dtype, shape, stride, assumed_align=16)

    m = 4096  # The kernel is chosen for this many rows.
    args = arguments(
        fake(Float16, (m, K), (K, 1)),
        fake(Float16, (K, N), (1, K)),
        fake(Float32, (N,), (1,)),
        fake(Float16, (m, N), (N, 1)),
    )
    target = str(runtime.choose_device([]).target)  # Without a GPU it is sm_90a.
    # A workspace's size would depend on M, which would then be compiled in too.
    operator = next(
        each
        for each in ops.get_operators(args, target_sm=target)
        if not each.get_workspace_size(args).size_bytes
    )
    operator.compile(args, target).export_to_c(folder, "gemm")
    return operator


def compare(operator, folder, m):
    """Run the program on `m` rows, and check its result."""
    import torch

    program = Path(folder, "call_gemm")
    build = ["cc", PROGRAM, f"-I{folder}", Path(folder, "gemm.o"), "-l:libcuda.so.1", "-ldl"]
    subprocess.run([*build, "-o", program], check=True)

    a, weight, bias = torch.randn(m, K).half(), torch.randn(N, K).half(), torch.randn(N)
    given = b"".join(tensor.numpy().tobytes() for tensor in (a, weight, bias))
    done = subprocess.run([program, str(m)], input=given, stdout=subprocess.PIPE, check=True)

    d = torch.empty(m, N, dtype=torch.float16, device="cuda")
    operator.run(arguments(a.cuda(), weight.cuda().T, bias.cuda(), d))
    assert done.stdout == d.cpu().numpy().tobytes()
    print(f"C and Python give the same bits for {m} x {N} x {K}.")


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "build"
    operator = export(folder)
    print(f"Exported {operator} to {folder}.")
    if runtime.gpu_count():
        compare(operator, folder, m=1000)
