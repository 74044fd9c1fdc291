"""Step 9: attention with your own scores and mask.

As an epilogue goes into the GEMM, two Python functions go into the shipped attention kernel. One
changes each score while it is in registers, and the other says which keys a query sees. The matrix
of scores never reaches memory, and blocks of keys that are wholly hidden are never loaded.

The kernel is written as the tasks of step 6: see `warploom/kernels/attention/forward.py`.
"""

import numpy as np
from placement import on_device

import warploom

LENGTH, HEADS, SIZE = 48, 2, 64


def alibi(score, query, key, slope):
    """The parameters `query` and `key` get the score's indices. Any other name is an operand."""
    return score + slope * (key - query)


def same_document(of_query, of_key):
    return of_query == of_key


def reference(q, k, v, slope, of_query, of_key):
    """The same in NumPy. The two functions take arrays too, so they are their own reference."""
    q, k, v = (x.astype(np.float64).swapaxes(1, 2) for x in (q, k, v))
    query, key = np.ogrid[:LENGTH, :LENGTH]
    scores = alibi(q @ k.swapaxes(2, 3) * SIZE**-0.5, query, key, slope)
    weights = np.exp(scores) * (key <= query) * same_document(of_query, of_key)
    return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2)


def main():
    # Tensors are (batch, length, heads, size). Here both heads share their keys and values.
    random = np.random.default_rng(0)
    q, k, v = (random.normal(size=(1, LENGTH, n, SIZE)).astype(np.float16) for n in (HEADS, 1, 1))
    out = np.zeros_like(q)

    # An operand broadcasts to (batch, heads, queries, keys).
    slope = np.float32([0.25, 0.0625])[:, None, None]
    of_key = np.int32([0] * 20 + [1] * (LENGTH - 20))  # Two documents share the sequence.
    of_query = of_key[:, None]
    expected = reference(q, k, v, slope, of_query, of_key)

    with on_device(q, k, v, out, slope, of_query, of_key, needs_hopper=True) as tensors:
        *inputs, result, slope, of_query, of_key = tensors
        functions = {"score": alibi, "mask": same_document}
        operands = {"slope": slope, "of_query": of_query, "of_key": of_key}
        warploom.attention(*inputs, causal=True, out=result, **functions, **operands)
    np.testing.assert_allclose(out, expected, atol=4e-3)
    print("The output is right.")


if __name__ == "__main__":
    main()
