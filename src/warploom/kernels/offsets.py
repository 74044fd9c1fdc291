"""Checks the offsets of a grouped GEMM on the device, so that the host never waits for them.

The GEMMs clamp the offsets that they use, and so stay inside their tensors whatever those are.
"""

from __future__ import annotations

import warploom
from warploom import Int32, cute


@cute.jit
def assert_offsets(offsets: cute.Tensor, limit: Int32) -> None:
    """Fail unless the offsets rise from 0 to at most `limit`. A whole warp calls this."""
    for group in warploom.range(cute.arch.lane_idx(), cute.size(offsets), 32, unroll=1):
        start, end = _offset(offsets, (group - 1).maximum(0)), _offset(offsets, group)
        cute.arch.device_assert(end >= 0, "a grouped GEMM has a negative offset")
        cute.arch.device_assert(
            end >= start,
            "a grouped GEMM's offsets decrease: they are the ends of the groups, so if you have "
            "the sizes, pass their cumulative sum",
        )
        cute.arch.device_assert(end <= limit, "a grouped GEMM has an offset past the last row")


def _offset(offsets: cute.Tensor, group: Int32) -> Int32:
    """Read from L2, since `check_offsets` reads before it waits for the kernel ahead of it."""
    address = offsets.iterator + offsets.layout(group)
    return Int32(cute.arch.load(address, Int32, sem="relaxed", scope="gpu"))


@cute.jit
def launch_offsets_check(offsets: cute.Tensor, limit: Int32, stream: object) -> None:
    """Check the offsets beside the GEMM that has just been launched with `use_pdl`.

    It takes a kernel of its own, because an assertion with a message is a function call, and any
    call makes the assembler serialise a kernel's WGMMAs.
    """
    check_offsets(offsets, limit).launch(grid=1, block=32, stream=stream, use_pdl=True)


@cute.kernel
def check_offsets(offsets: cute.Tensor, limit: Int32) -> None:
    cute.arch.griddepcontrol_launch_dependents()
    # The GEMM lets this kernel start only after whatever wrote the offsets has ended.
    assert_offsets(offsets, limit)
    cute.arch.griddepcontrol_wait()  # The next kernel waits only for this one.
