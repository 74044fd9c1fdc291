"""What operators that are written in the CuTe language share."""

from __future__ import annotations

from typing import Any

from .... import cute
from ...arch import TargetSm
from ...artifact import CompiledArtifact
from ...base import Operator
from ...utils.device import to_cuda_stream
from ...utils.tensor import TensorWrapper
from ..provider import Provider

__all__ = ["CuTeDSLProvider", "CuteDslOperator"]


class CuTeDSLProvider(Provider):
    """warploom's own kernels, and any that a program registers."""


class CuteDslOperator(Operator):
    """An operator whose kernel is launched by a `cute.jit` function."""

    def cute_compile(
        self, entry_point: Any, *arguments: Any, target_sm: TargetSm | str | None = None
    ) -> CompiledArtifact:
        """Compile a `jit` function. An operand's `tensor` is compiled for any size."""
        examples = [x.compile_time_tensor if isinstance(x, TensorWrapper) else x for x in arguments]
        options = "" if target_sm is None else f"--gpu-arch sm_{TargetSm.ensure(target_sm)}"
        compiled = cute.compile(entry_point, *examples, options=options)
        return CompiledArtifact(compiled, self, TargetSm(str(compiled.target)))

    def _stream_to_run_in(self, stream: Any) -> Any:
        """A function that was compiled with a stream must be given one."""
        return to_cuda_stream(None) if stream is None else stream

    def cute_run(self, compiled: Any, *arguments: Any) -> Any:
        """Call the `compiled_obj` of what `cute_compile` gave."""
        return compiled(
            *[x.runtime_tensor if isinstance(x, TensorWrapper) else x for x in arguments]
        )
