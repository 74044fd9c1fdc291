"""The scoreboard's classes, and the shapes of their rows."""

from __future__ import annotations

from collections.abc import Sequence

from .attention import Attention, AttentionDecode, AttentionGradient, AttentionVariant
from .convolutions import Convolution, ConvolutionGradient
from .dense import Batched, Gemm, HostTime, InputGradient, Scaled, WeightGradient, random_shapes
from .fused import BiasGelu, Mlp, SwiGlu
from .grouped import Grouped, GroupedWeightGradient, Masked
from .mixed import mixed_problems
from .quantized import Int4Linear, Mxfp4Experts
from .quantizing import Quantizing
from .row import Row
from .training import ExpertsByMatmuls, Fp8Linear, MlpByMatmuls, MlpByOneCall, Moe

_FP8_SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 7168, 2048), (64, 7168, 16384)]
_FUSED_SHAPES = [(8192, 4096, 1024), (4096, 28672, 4096)]
_QUANTIZED = [(28672, 4096), (8192, 14336)]
_IMAGES = [(64, 128, 56), (64, 256, 28), (128, 512, 14)]
_LLAMA_MLP = 4096, 4096, 14336
_LLAMA_WEIGHTS = [(28672, 4096), (4096, 14336)]
_EXPERTS = [(4096, 2048, 768, 128, 8), (4096, 4096, 14336, 8, 2)]
_ATTENTION = [
    (4, 4096, 16, 16, 128, False),
    (4, 4096, 16, 16, 128, True),
    (1, 16384, 32, 8, 128, True),
    (16, 1024, 32, 8, 128, True),
    (4, 4096, 32, 32, 64, False),
    (4, 4096, 32, 32, 64, True),
    (4, 4096, 8, 8, 256, True),
]

CLASSES: dict[str, Sequence[Row]] = {
    "large": [
        Gemm(4096, 4096, 4096),
        Gemm(8192, 8192, 8192),
        Gemm(4096, 6144, 4096),
        Gemm(4096, 28672, 4096),
        Gemm(4096, 4096, 14336),
    ],
    "gradients": [
        InputGradient(4096, 4096, 6144),
        InputGradient(4096, 14336, 4096),
        InputGradient(8192, 4096, 28672),
        WeightGradient(6144, 4096, 4096),
        WeightGradient(4096, 14336, 8192),
        WeightGradient(28672, 4096, 4096),
    ],
    "awkward": [
        Gemm(1024, 1024, 1024),
        Gemm(2048, 2048, 2048),
        Gemm(8192, 8192, 512),
        Gemm(2304, 4352, 4096),
        Gemm(512, 512, 32768),
        Gemm(1000, 3000, 5000),
    ],
    "medium": [
        Gemm(130, 6144, 4096),
        Gemm(192, 28672, 4096),
        Gemm(260, 4096, 14336),
        Gemm(320, 8192, 8192),
        Gemm(384, 14336, 4096),
        Gemm(450, 4096, 4096),
    ],
    "batched": [
        Batched(2048, 2048, 2048, batch=8),
        Batched(1024, 1024, 128, batch=64),
        Batched(1024, 128, 1024, batch=64),
        Batched(256, 256, 256, batch=256),
        Batched(200, 1000, 3000, batch=12),
    ],
    "decode": [
        Gemm(1, 4096, 4096),
        Gemm(16, 6144, 4096),
        Gemm(16, 28672, 4096),
        Gemm(64, 4096, 14336),
        Gemm(128, 4096, 4096),
        Gemm(256, 4096, 4096),
    ],
    "fp8": [
        Scaled(*shape, scaling) for shape in _FP8_SHAPES for scaling in ("tensor", "row", "block")
    ],
    "fp8-fast": [
        Scaled(*shape, scaling, is_fast=True)
        for shape in _FP8_SHAPES
        for scaling in ("tensor", "row")
    ],
    "to-fp8": [
        Quantizing(*shape, scaling, transposed)
        for shape in _QUANTIZED
        for scaling, transposed in [
            ("row", False),
            ("1x128", False),
            ("1x128", True),
            ("128x128", True),
        ]
    ],
    "to-fp8-two-passes": [
        Quantizing(*_QUANTIZED[0], scaling, transposed)
        for scaling, transposed in [("tensor", False), ("tensor", True), ("row", True)]
    ],
    "grouped": [
        Grouped(8192, 14336, 4096, groups=8),
        Grouped(32768, 1536, 2048, groups=64),
        Grouped(2048, 1536, 2048, groups=128),
    ],
    "grouped-gradient": [
        GroupedWeightGradient(14336, 4096, 8192, groups=8),
        GroupedWeightGradient(1536, 2048, 32768, groups=64),
        GroupedWeightGradient(2048, 768, 32768, groups=128),
    ],
    "masked": [
        Masked(16, 1536, 2048, batch=128),
        Masked(64, 14336, 4096, batch=8),
        Masked(512, 4096, 7168, batch=8),
    ],
    "unfused": [Gemm(*shape) for shape in _FUSED_SHAPES],
    "gelu": [BiasGelu(*shape) for shape in _FUSED_SHAPES],
    "swiglu": [SwiGlu(*shape) for shape in _FUSED_SHAPES],
    "conv": [Convolution(*sizes) for sizes in _IMAGES],
    "conv-gradient": [
        ConvolutionGradient(*sizes, stride=stride, of=of)
        for sizes, stride in [*[(x, 1) for x in _IMAGES], (_IMAGES[0], 2)]
        for of in ("input", "filter")
    ],
    "attention": [Attention(*sizes) for sizes in _ATTENTION],
    "attention-gradient": [AttentionGradient(*sizes) for sizes in _ATTENTION],
    "attention-decode": [
        AttentionDecode(batch, length, 32, 8, 128)
        for batch, length in [(1, 32768), (8, 8192), (64, 2048)]
    ],
    "attention-functions": [
        AttentionVariant(4, 4096, 16, 16, 128, variant=variant)
        for variant in ("cap", "alibi", "documents", "window")
    ],
    "int4-decode": [Int4Linear(m, *shape) for m in (1, 4, 8, 16) for shape in _LLAMA_WEIGHTS],
    "int4-64": [Int4Linear(64, *shape) for shape in _LLAMA_WEIGHTS],
    "int4-prefill": [Int4Linear(2048, *shape) for shape in _LLAMA_WEIGHTS],
    "mxfp4-experts": [Mxfp4Experts(16, *shape, experts=8, choices=2) for shape in _LLAMA_WEIGHTS],
    "random": random_shapes(30, seed=0),
    "mixed": mixed_problems(seed=0),
    "mlp": [Mlp(tokens, 14336, 4096) for tokens in (16, 4096)],
    "train-matmul": [MlpByMatmuls(*_LLAMA_MLP)],
    "train-mlp": [MlpByOneCall(*_LLAMA_MLP)],
    "train-grouped": [ExpertsByMatmuls(*sizes) for sizes in _EXPERTS],
    "train-moe": [Moe(*sizes) for sizes in _EXPERTS],
    "train-fp8": [
        Fp8Linear(8192, k, n, recipe)
        for recipe in ("tensorwise", "rowwise", "blockwise")
        for n, k in [(28672, 4096), (4096, 14336)]
    ],
    "host": [HostTime(Gemm(256, 256, 256), with_out) for with_out in (False, True)],
}
