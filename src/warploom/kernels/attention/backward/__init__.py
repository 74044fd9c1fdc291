"""The backward pass of attention for Hopper."""

from .block_lists import lists_bytes
from .config import BackwardConfig, backward_configs
from .launching import BackwardKind, Sm90AttentionBackward
from .splits import partials_bytes
from .workspace import workspace_bytes

__all__ = [
    "BackwardConfig", "BackwardKind", "Sm90AttentionBackward", "backward_configs", "lists_bytes",
    "partials_bytes", "workspace_bytes",
]  # fmt: skip
