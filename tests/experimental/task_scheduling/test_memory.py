import itertools
import random

import pytest

from warploom import Float16, Int64
from warploom.experimental import task_scheduling as ts


def test_the_most_aligned_come_first_and_phases_share_a_region():
    allocator = ts.SmemAllocator()
    word = allocator.add(ts.SmemAllocation("word", dtype=Int64, alignment=4))
    a, b = (ts.SmemAllocation(name, dtype=Float16, count=2048) for name in "ab")
    staging = ts.SmemAllocation("staging", 6000, alignment=1024)
    allocator.add_alias_group([[a, b], [staging]])
    allocator.compute_layout()
    assert [each.offset for each in (a, b, staging, word)] == [0, 4096, 0, 8192]
    report = " ".join(allocator.usage_report().split())
    for part in ("b * 4096 128 4096 8192", "Phase 2: staging (6000 B)", "Saved (aliasing): 6000 B"):
        assert part in report
    for late in (allocator.compute_layout, lambda: allocator.add(word)):
        with pytest.raises(ts.ScheduleError, match="already been called"):
            late()


@pytest.mark.parametrize("seed", range(20))
def test_only_different_phases_overlap(seed):
    rng, allocator = random.Random(seed), ts.SmemAllocator()
    made = [ts.SmemAllocation("x", rng.randint(1, 300), 1 << rng.randint(0, 8)) for _ in range(8)]
    for allocation in made:
        allocator.add(allocation)
    allocator.add_alias_group([made[:2], made[2:5]])
    allocator.compute_layout()
    assert all(each.offset % each.alignment == 0 for each in made)
    assert max(each.offset + each.size for each in made) == allocator.total
    for (i, a), (j, b) in itertools.combinations(enumerate(made), 2):
        if not i < 2 <= j < 5:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def test_tensor_memory_is_counted_in_columns():
    allocator = ts.TmemAllocator()
    sums, scales = (allocator.add(ts.TmemAllocation("x", columns)) for columns in (100, 7))
    with pytest.raises(ValueError, match="more than one phase"):
        allocator.add_alias_group([[sums], [sums]])
    allocator.compute_layout()
    assert (sums.offset, scales.offset, allocator.total) == (0, 100, 107)
