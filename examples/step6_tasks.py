"""Step 6: the same GEMM as tasks.

Step 5 counted stages and placed each wait by hand, and a slip there hangs the GPU. Here the work
is the same, but each group of warps is a task that follows a schedule. The schedules are verified
against each other while the kernel is traced, and then become the same barriers.
"""

from dataclasses import dataclass

from step5_wgmma_gemm import PRODUCER_WARP, STAGE_BYTES, STAGES, Gemm, check

from warploom import Int32, cute
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup


# A resource is some memory, with the work that fills it and the work that reads it.
@dataclass(kw_only=True)
class Operands(ts.MemoryResource):
    gemm: Gemm
    stage: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()

    def __post_init__(self):
        self.stage = ts.TaskLocalVariable(dtype=Int32)

    @ts.producer_work
    def load(self, info):
        self.gemm.load(info.loop_offset, info.stage_idx, info.barrier)

    @ts.consumer_work(returns=stage)
    def full_stage(self, info):
        return info.stage_idx


@dataclass(kw_only=True)
class Accumulator(ts.MemoryResource):
    gemm: Gemm

    @ts.producer_work
    def start(self, info):
        self.gemm.start()

    @ts.producer_work
    def multiply(self, info, stage):
        self.gemm.multiply(stage)

    @ts.producer_work
    def store(self, info):
        self.gemm.store()


# In a schedule, calls are recorded and not run.
@ts.schedule
def load(operands, k_tiles):
    with ts.domain_loop(k_tiles):
        operands.acquire()
        operands.load()
        operands.commit()


@ts.schedule
def multiply(operands, acc, k_tiles):
    acc.start()
    with ts.domain_loop(k_tiles):
        operands.wait()
        acc.multiply(stage=operands.full_stage())
        operands.release()
    acc.store()


def make_tasks(gemm, loads, mmas):
    config = ts.PipelineConfig.create_tma_async_pipeline_cfg(
        num_stages=STAGES,
        num_bytes=STAGE_BYTES,
        producer_group=CooperativeGroup(Agent.Thread),
        consumer_group=CooperativeGroup(Agent.Warp, 4),
    )
    operands = Operands(name="operands", pipeline_config=config, gemm=gemm)
    acc = Accumulator(name="acc", gemm=gemm)
    # A task names what it reads, what it writes, its first warp and its number of warps.
    tasks = [
        ts.Task([], [operands], PRODUCER_WARP, 1, schedule=load(operands, loads)),
        ts.Task([operands], [acc], 0, 4, schedule=multiply(operands, acc, mmas)),
    ]
    return ts.TaskManager(tasks, {acc: [operands]})  # This verifies them, and prints them.


@cute.kernel
def gemm_kernel(gemm: Gemm):
    gemm.allocate()
    manager = make_tasks(gemm, gemm.k_tiles, gemm.k_tiles)
    manager.setup_resources_and_tasks()  # Initialises the barriers, and lets all warps see that.
    manager.run()


def main():
    check(gemm_kernel)

    # Schedules can be verified without a kernel. These would hang: one load is missing.
    try:
        make_tasks(None, loads=3, mmas=4)
    except ts.ScheduleError as error:
        print(f"\nThe verifier rejects schedules that would hang:\n{error}")
    else:
        raise AssertionError("the verifier missed a deadlock")


if __name__ == "__main__":
    main()
