"""The launches of attention's backward pass."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Float32, Int32, cute

from ...common.fragments import WARPGROUP_THREADS
from ..log_sum_exp import LogSumExp
from ..problem import AttentionKind, FunctionOperand
from ..sequences import Sequences, launch_offsets_check
from .block_lists import ListScheduler
from .config import CONSUMER_THREADS, BackwardConfig
from .functions import KeyRules
from .kernel import attention_backward
from .parts import Parts
from .queries import finish_dq, prepare_queries
from .scheduler import KeyScheduler
from .splits import Partials
from .workspace import Records


class BackwardKind(NamedTuple):
    """What is compiled in. If it `is_deterministic`, the blocks of keys add to dQ in their order.

    `gradients` describes the tensors that the gradients of some operands are added to.
    `has_residual` gives the form of `lse`.
    """

    attention: AttentionKind
    has_d_lse: bool = False
    is_deterministic: bool = False
    gradients: tuple[FunctionOperand, ...] = ()
    has_residual: bool = False


class Sm90AttentionBackward:
    """The gradients of `Sm90Attention`, on tensors of the same form."""

    def __init__(self, config: BackwardConfig, kind: BackwardKind) -> None:
        self.config, self.kind = config, kind

    @cute.jit
    def __call__(
        self,
        q: cute.Tensor,
        k: cute.Tensor,
        v: cute.Tensor,
        result: cute.Tensor,
        d_out: cute.Tensor,
        lse: cute.Tensor,
        dk: cute.Tensor,
        dv: cute.Tensor,
        out: cute.Tensor,
        scale: Float32,
        workspace: cute.Tensor,
        q_offsets: cute.Tensor | None = None,
        k_offsets: cute.Tensor | None = None,
        d_lse: cute.Tensor | None = None,
        operands: tuple[cute.Tensor | Float32, ...] = (),
        gradients: tuple[cute.Tensor, ...] = (),
        lists: cute.Tensor | None = None,
        splits: Int32 | None = None,
        partials: cute.Tensor | None = None,
    ) -> None:
        """Write dQ to `out`. `result` and `lse` are what the forward pass gave.

        A score function needs `lse` with its residual. A mask function needs the workspace `lists`,
        and `splits` the workspace `partials`.
        """
        config, kind = self.config, self.kind.attention
        queries, keys = Sequences(q, q_offsets), Sequences(k, k_offsets)
        records = Records(workspace, kind, config, queries)
        by_queries = {"grid": records.slots.count * q.shape[-2], "block": CONSUMER_THREADS}
        if min(q.shape) > 0:
            saved = LogSumExp.of(lse, q)
            if not kind.functions.needs_residual:
                saved = saved._replace(residual=None)
            prepare_queries(config, records, result, d_out, saved, d_lse).launch(
                **by_queries, use_pdl=True
            )
            launch_offsets_check(queries, keys)  # With bad ones, a turn at dQ might never come.
        if min(k.shape) > 0:
            summed = tuple(zip(self.kind.gradients, gradients, strict=True))
            rules = KeyRules(kind, config.tile_m, scale, operands, summed)
            heads = Int32(q.shape[-2]), Int32(k.shape[-2])
            order = config, kind.window, records.slots, keys, heads, splits
            if lists is None:
                scheduler = KeyScheduler(*order)
            else:
                scheduler = ListScheduler(*order)
                scheduler.launch_listing(rules, lists)
            shares = None if partials is None else Partials(partials, scheduler)
            tensors = (q, k, v, d_out), shares or (dk, dv)
            parts = Parts(scheduler, rules, records, scale, self.kind.is_deterministic, *tensors)
            attention_backward(parts).launch(
                grid=scheduler.tiles * scheduler.splits,
                block=WARPGROUP_THREADS + CONSUMER_THREADS,
                min_blocks_per_mp=1,
                use_pdl=True,
            )
            if shares:
                shares.launch_combination(dk, dv)
        if min(q.shape) > 0:
            finish_dq(config, records, out, scale).launch(**by_queries, use_pdl=True)
