"""The Hopper GEMM with its warps and barriers written out by hand.

warploom ships this kernel as tasks, which are verified and compile to the same mainloop. This
form shows what they do, and is their yardstick. Run it to check it on the simulator:

    python examples/hopper_gemm.py
"""

import numpy as np

import warploom
from warploom import cute, pipeline
from warploom.cute.runtime import from_dlpack
from warploom.kernels.hopper import HopperGemm
from warploom.pipeline import Agent, CooperativeGroup, PipelineUserType


class BareGemm(HopperGemm):
    """Two warpgroups work on each tile. The loaders and the epilogue are the shipped ones."""

    @cute.kernel
    def gemm(self, parts):
        assert self.config.tile_m == 2 * self.config.rows and self.config.split_k == 1
        assert parts.mainloop.mmas_in_flight and not parts.is_grouped
        parts.start()
        # Each stage has a barrier that counts its bytes in, and one that counts its readers out.
        stages = pipeline.PipelineTmaAsync.create(
            num_stages=parts.stages,
            producer_group=CooperativeGroup(Agent.Thread),
            consumer_group=CooperativeGroup(Agent.Warp, 8),
            tx_count=parts.stage_bytes,
            cta_layout_vmnk=cute.make_layout((1, *self.config.cluster)),
            enable_multicast_signaling=True,
        )
        cute.arch.griddepcontrol_wait()
        cute.arch.griddepcontrol_launch_dependents()
        few_registers, many_registers = parts.registers
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        if warp < 4:
            cute.arch.setmaxregister_decrease(few_registers)
            if warp == 0:
                self.load(parts, stages)
        else:
            cute.arch.setmaxregister_increase(many_registers)
            self.multiply(parts, stages)

    @cute.jit
    def load(self, parts, stages):
        state = pipeline.make_pipeline_state(PipelineUserType.Producer, parts.stages)
        tiles = parts.scheduler.start()
        while (work := tiles.get_current_work()).is_valid_tile:
            for k in warploom.range(work.tile_idx.k_count, unroll=1):
                stages.producer_acquire(state)
                parts.load(work.tile_idx, k, state.index, stages.producer_get_barrier(state))
                state.advance()
            tiles.advance_to_next_work()
        if self.config.cluster_size > 1:
            stages.producer_tail(state)  # A CTA must outlive its peers' arrivals.

    @cute.jit
    def multiply(self, parts, stages):
        parts.start_multiplying()
        newest = pipeline.make_pipeline_state(PipelineUserType.Consumer, parts.stages)
        oldest = newest.clone()
        tiles = parts.scheduler.start()
        while (work := tiles.get_current_work()).is_valid_tile:
            for k in warploom.range(work.tile_idx.k_count, unroll=1):
                stages.consumer_wait(newest)
                # This starts the stage's WGMMAs, and waits only for those before.
                parts.mainloop.multiply(newest.index, is_first=k == 0)
                newest.advance()
                if k > 0:
                    stages.consumer_release(oldest)
                    oldest.advance()
                parts.epilogue.store_deferred()
            parts.mainloop.finish()
            stages.consumer_release(oldest)
            oldest.advance()
            parts.store(work.tile_idx)
            tiles.advance_to_next_work()
        parts.epilogue.finish()


def main():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, (rows, 192)).astype(np.float16) for rows in (300, 520))
    c = np.zeros((300, 520), np.float16)
    BareGemm()(*[from_dlpack(matrix, assumed_align=16) for matrix in (a, b, c)], max_clusters=2)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))
    print("The product is right.")


if __name__ == "__main__":
    main()
