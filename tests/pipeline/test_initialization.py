import re

import numpy as np

from warploom import cute, pipeline
from warploom.pipeline.initialization import publish_barriers


def test_a_pipeline_is_published_between_an_arrival_and_its_wait(device):
    @cute.kernel
    def kernel(out):
        pipeline.pipeline_init_arrive((2, 1), is_relaxed=True)
        publish_barriers((2, 1))
        pipeline.pipeline_init_wait((2, 1))
        publish_barriers((2, 1))
        out[cute.arch.block_idx()[0]] = 1

    out = np.zeros(2, np.int32)
    compiled = device.run(cute.jit(lambda out: kernel(out).launch(grid=2, cluster=2)), out)
    turns = re.findall(r"barrier\.cluster\.(arrive|wait)", compiled.kernels[0].cuda)
    assert turns == ["arrive", "wait"] * 4
    assert out.all()
