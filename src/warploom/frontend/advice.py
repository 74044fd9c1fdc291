"""Hints for errors that Python, NumPy or the layout algebra raise about traced values.

They know nothing of kernels, so their messages give only the cause.
"""

from __future__ import annotations

import re

_NUMBER = r"(?:Boolean|(?:Int|Uint|[BT]?Float)\d\w*)"

# The first pattern that is found in an error's message gives the hint.
_HINTS = {
    r"does not support ufuncs|must be real number, not Tensor": (
        "NumPy and math run while compiling, when there is no data; use cute.math"
    ),
    r"'Tensor' has no len|'Tensor' object has no attribute '(?:size|numel)'": (
        "use cute.size(tensor), or tensor.shape"
    ),
    r"'Tensor' object has no attribute '(?:T|transpose|permute|reshape|view|flatten)'": (
        "give it another layout, with cute.select, cute.group_modes or cute.make_tensor"
    ),
    r"(?:unsupported operand|bad operand|not supported between).*'Tensor'"
    r"|takes a number, not Tensor"
    r"|'Tensor' object has no attribute '(?:sum|mean|max|min|to|astype)'": (
        "a tensor is memory: compute with an element, tensor[i], or with a tile's values, "
        "tile.load(), and write those back with tile.store(values)"
    ),
    rf"'{_NUMBER}' object (?:is not subscriptable|does not support item assignment)": (
        "one index already gives an element; write tensor[i, j], or tensor[i, None] for a row"
    ),
    rf"'{_NUMBER}' object has no attribute '(?:item|astype|float|half|int|long)'": (
        "a run-time number is used as it is; convert it with .to(Float32) or the like"
    ),
    r"only integers, slices .* are valid indices": (
        "an array from outside can't take a run-time index; pass it as an argument of the "
        "@cute.jit function, which makes it a tensor"
    ),
    r"\(\): argument '\w+' .*must be (?:Tensor|tuple of ints)": (
        "PyTorch runs while compiling, when there is no data; compute with cute.math, and make "
        "outputs before the call, and pass them"
    ),
    r"'tuple' object has no attribute '[xyz]'": "unpack it, as in x, y, z = cute.arch.thread_idx()",
    rf"concatenate tuple|'{_NUMBER}' and 'tuple'|'tuple' and '(?:{_NUMBER}|int)'": (
        "thread_idx(), block_idx() and a tensor's shape are tuples; take one item, as with [0]"
    ),
    r"non-iterable function object|'function' object is not subscriptable": (
        "call it first, as in cute.arch.thread_idx()[0]"
    ),
    r"the coordinate .* has rank": (
        "give an index for each mode, or one for all; thread_idx() and block_idx() are tuples "
        "(x, y, z), so unpack them"
    ),
    r"'KernelFunction' object|KernelCall\.launch\(\) got": (
        "write kernel(arguments).launch(grid=..., block=...)"
    ),
    r"object has no attribute 'launch'": "only a function with @cute.kernel can be launched",
    r"'Tiled(?:Copy|Mma)' object has no attribute 'partition": (
        "take one thread's view first, with .get_slice(thread)"
    ),
    r"expected a layout or a tensor, got \(": "make a layout of a shape with cute.make_layout",
    r"of type [Ff]loat\d*$|(?:are|three) integers, not .*(?:[Ff]loat|\d\.\d)": (
        "`/` gives a float; use `//` or cute.ceil_div"
    ),
}


def advise(error: Exception) -> None:
    """Add a hint to an error that tracing has raised, if it is a known mistake and has none."""
    if isinstance(error, TypeError | ValueError | AttributeError | IndexError) and not (
        hasattr(error, "__notes__") or hasattr(error, "hint")
    ):
        message = str(error)
        for pattern, hint in _HINTS.items():
            if re.search(pattern, message):
                error.add_note(f"  hint: {hint}")
                return
