"""The tables answer as the cost model does."""

from random import Random

import pytest
from problems import WHOLE, kind_of

from warploom import Float8E4M3FN
from warploom.kernels.gemm.problem import GemmProblem
from warploom.kernels.gemm.sm90 import SM90
from warploom.kernels.gemm.sm90.cost import CostModel
from warploom.kernels.gemm.sm90.cost_table import best_index

EDGES = [0, 1, 16, 17, 256, 257, 512, 513, 1024, 1025, 2048, 2049, 3072, 3073, 65536, 65537]
RESIDENT = {size: WHOLE.max_active_clusters(size) for size in range(1, 9)}


@pytest.mark.parametrize(
    "problem",
    [
        GemmProblem(kind_of(), 0, 4096, 4096),
        GemmProblem(kind_of(), 0, 72, 30000),
        GemmProblem(kind_of(majors="mnm", epilogue="plain"), 0, 1000, 520, batch=3),
        GemmProblem(kind_of(Float8E4M3FN, block_scales=True), 0, 7168, 2048),
    ],
)
def test_the_best_config_is_the_models(problem):
    model = CostModel(problem, SM90.configs(problem.kind), WHOLE.sm_count, RESIDENT)
    draw = Random(0)
    for m in [*EDGES, *[int(2 ** draw.uniform(0, 13)) for _ in range(300)]]:
        assert best_index(model, m) == model.predict(m).argmin(), m
