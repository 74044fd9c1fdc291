import numpy as np
import pytest

from warploom import cute, testing
from warploom.testing import JitArguments


@cute.kernel
def count_kernel(counter):
    counter[0] += 1


@cute.jit
def count(counter, stream=None):
    count_kernel(counter).launch(grid=1, block=1, stream=stream)


def test_the_simulator_runs_once_and_says_that_the_time_means_nothing(simulator):
    counters = []

    def generate():
        counters.append(np.zeros(1, np.int32))
        return JitArguments(counter=counters[-1])

    with pytest.warns(UserWarning, match="means nothing"):
        assert testing.benchmark(count, workspace_generator=generate, workspace_count=5) > 0
    assert [counter[0] for counter in counters] == [1]


@pytest.mark.gpu
@pytest.mark.parametrize("use_cuda_graphs", [False, True])
@pytest.mark.parametrize("is_passed", [False, True])
def test_a_gpu_takes_the_workspaces_in_turn(use_cuda_graphs, is_passed):
    import torch

    stream = torch.cuda.Stream()
    counters = [torch.zeros(1, dtype=torch.int32, device="cuda") for _ in range(3)]
    workspaces = (JitArguments(counter, stream if is_passed else None) for counter in counters)
    microseconds = testing.benchmark(
        count,
        warmup_iterations=2,
        iterations=5,
        stream=stream,
        workspace_generator=workspaces.__next__,
        workspace_count=3,
        use_cuda_graphs=use_cuda_graphs,
    )
    assert microseconds > 0
    assert [counter.item() for counter in counters] == [3, 2, 2]


class Stream:
    cuda_stream = 16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iterations": 0}, "at least one iteration"),
        ({"workspace_count": 2}, "need a `workspace_generator`"),
        ({"kernel_arguments": JitArguments(), "workspace_generator": JitArguments}, "not both"),
        ({"kernel_arguments": JitArguments(Stream()), "stream": 32}, "would time nothing"),
        ({"workspace_generator": tuple}, "must be a JitArguments"),
    ],
)
def test_bad_options_are_refused(simulator, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        testing.benchmark(count, **options)


def test_the_workspaces_outgrow_the_cache_but_not_the_calls(simulator):
    assert testing.get_workspace_count(10 << 20, 10, 100) == 16
    assert testing.get_workspace_count(1, 2, 3) == 5
    assert testing.get_workspace_count(1 << 40, 2, 3) == 1
