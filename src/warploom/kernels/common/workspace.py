"""The memory that a kernel is lent for its partial results."""

from __future__ import annotations

from warploom import Int64, Numeric, cute


@cute.jit
def workspace_start(
    workspace: cute.Tensor | None, needed_bytes: Int64, dtype: type[Numeric], user: str
) -> cute.Pointer:
    """Return the start of a workspace, or refuse one that is missing or too small for its `user`.

    Call it in host code.
    """
    if workspace is None:
        raise ValueError(f"{user} needs a workspace")
    size = cute.size(workspace) * Int64(workspace.element_type.bytes)
    assert size >= needed_bytes, "the workspace is too small"
    return cute.recast_ptr(workspace.iterator, dtype=dtype)
