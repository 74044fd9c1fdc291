from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cuda.bindings.driver import CUstream
from runtime.test_arrays import Exporter

from warploom.runtime import known_by_identity, register_reader, signature
from warploom.runtime.plan_cache import PlanCache


def key_of(*arguments):
    return signature(arguments, [], [])


def test_addresses_numbers_and_streams_are_kept_apart_from_the_key():
    x, y = torch.zeros(2, 4, 4)
    values, owners = [], []
    key = signature([x, (2.5, [y, 7]), None, CUstream(9), np.float32(3)], values, owners)
    assert values == [x.data_ptr(), 2.5, y.data_ptr(), 7, 9, 3.0]
    assert list(map(id, owners)) == [id(x), id(y)]
    assert key == key_of(y, (-0.0, [x, 8]), None, CUstream(0), np.float32(4))


@pytest.mark.parametrize("wrap", [lambda x: x, Exporter])
@pytest.mark.parametrize("library", [np, torch])
def test_keys_differ_when_layouts_types_or_alignments_do(library, wrap):
    x = library.zeros((4, 5), dtype=library.float32)
    others = [x, x.T, x[:3], x[1:], x[:, :4], x.view(library.int32)]
    assert len({key_of(wrap(other)) for other in others}) == len(others)
    assert key_of(wrap(x[:])) == key_of(wrap(x))


def test_keys_differ_when_the_types_of_numbers_or_constants_do():
    others = [1, 2**31, 2**63, 1.0, True, np.int64(1), "float", "Int32", float, None, (1,), [1]]
    others += [torch.float16, torch.bfloat16]
    assert len(set(map(key_of, others))) == len(others)


def test_a_key_never_hides_a_tensor_that_would_be_refused():
    z = torch.ones(2, dtype=torch.cfloat)
    assert key_of(z.imag) != key_of(z.conj().imag)
    assert key_of(torch.ones(2)) != key_of(torch.ones(2, device="meta"))
    assert key_of(np.zeros(2)) != key_of(np.broadcast_to(np.zeros(2), 2))
    with pytest.raises(TypeError, match="dense"):
        key_of(torch.eye(2).to_sparse())


def test_a_wrapper_is_known_by_identity_until_it_has_a_reader():
    class Scaled:
        def __init__(self, *parts):
            self.parts = parts

    marker = object()
    first, second = (Scaled(torch.zeros(2), marker) for _ in range(2))
    assert key_of(first) != key_of(second)
    assert known_by_identity([(first, 1)]) == [first]
    register_reader(Scaled, lambda x, values, owners: signature(x.parts, values, owners))
    assert key_of(first) == key_of(second)
    assert known_by_identity([(first, 1)]) == [marker]


def test_the_least_recently_used_entry_is_dropped():
    cache = PlanCache(3)
    for key in "abca":
        cache.put(key, key.upper())
    cache.get("b")
    cache.put("d", "D")
    assert list(map(cache.get, "abcd")) == ["A", "B", None, "D"]
    cache.discard(lambda key: key < "c")
    assert (len(cache), cache.get("d")) == (1, "D")


def test_threads_share_a_full_cache():
    cache = PlanCache(8)

    def work(start):
        for key in range(start, start + 3000):
            cache.put(key % 13, key % 13)
            assert cache.get(key % 11) in (None, key % 11)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(cache) == 8
