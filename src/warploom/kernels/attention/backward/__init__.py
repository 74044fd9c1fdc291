"""The backward pass of attention for Hopper."""

from .config import BackwardConfig, backward_configs
from .kernel import Sm90AttentionBackward
from .workspace import workspace_bytes

__all__ = ["BackwardConfig", "Sm90AttentionBackward", "backward_configs", "workspace_bytes"]
