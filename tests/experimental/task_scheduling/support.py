"""Resources and shorthands that the tests share."""

import itertools
from dataclasses import dataclass

from warploom import Boolean, Int32, cute
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts
from warploom.hw.spaces import Space
from warploom.isa.bulk_copy import BulkCopy
from warploom.pipeline import Agent, CooperativeGroup

ROW = 32  # The Int32s in one stage.
AUXILIARY = ts.WorkAttr.AUXILIARY


def threads(count):
    return CooperativeGroup(Agent.Thread, count)


def config(kind="AsyncAsync", stages=2, producers=None, consumers=None, **options):
    """Return a pipeline whose groups suit one warp on each side, unless they are given."""
    kind = ts.PipelineType[kind]
    options.setdefault("num_bytes", {"tma": 4 * ROW, "clcfetch": 16}.get(kind.producer_kind, 0))
    options.setdefault("cta_layout_vmnk", (1, 1, 1, 1))
    return ts.PipelineConfig(
        pipeline_type=kind,
        num_stages=stages,
        producer_group=threads(producers or (32 if kind.producer_kind == "async" else 1)),
        consumer_group=threads(consumers or (32 if kind.consumer_kind == "async" else 1)),
        **options,
    )


@dataclass(kw_only=True)
class Box(ts.MemoryResource):
    """A resource whose work does nothing, for the verifier alone."""

    smem: ts.SmemAllocation | None = None
    tmem: ts.TmemAllocation | None = None
    value: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()  # noqa: RUF009

    def __post_init__(self):
        self.value = ts.TaskLocalVariable(dtype=Int32)

    def get_smem_requirements(self):
        return [self.smem] if self.smem else []

    def get_tmem_requirements(self):
        return [self.tmem] if self.tmem else []

    @ts.consumer_work(returns=value)
    def read(self, stage_info, value=None):
        return 0

    @ts.producer_work
    def write(self, stage_info, value=None):
        pass

    @ts.producer_work(returns=value)
    def write_and_tell(self, stage_info):
        return 0

    @ts.consumer_work(work_attrs=AUXILIARY, returns=value)
    def ask(self, stage_info):
        return 0

    def helper(self):
        pass


def box(name, kind=None, **options):
    return Box(name=name, pipeline_config=kind and config(kind, **options))


def queue(params=None, **options):
    made = ts.TileSchedulerConfig.create_static_persistent_tile_scheduler_params(params)
    return ts.WorkQueue(name="queue", tile_scheduler_config=made, **options)


def fill(resource, value=None):
    resource.acquire()
    resource.write(value=value)
    resource.commit()


def drain(resource):
    resource.wait()
    value = resource.read()
    resource.release()
    return value


def next_tile(wq):
    wq.try_wait()
    wq.wait()
    wq.get_and_advance_work_tile()
    wq.release()


def looped(count, step, *resources):
    """Return a schedule function that repeats `step(*resources)`."""

    def repeat():
        with ts.domain_loop(count):
            step(*resources)

    return repeat


class Team:
    """Gathers tasks. Their warps follow one another, and their resources from their steps."""

    def __init__(self):
        self.tasks = []

    def add(self, function, warps=1, kind=ts.Task, **options):
        captured = ts.schedule(function)()
        used = {"consumer": {}, "producer": {}}
        for step in captured.steps:
            for resource in getattr(step.resource, "members", [step.resource]):
                used[step.side.value][resource] = None
        options = {
            "name": f"{function.__name__}{len(self.tasks)}",
            "src_resources": list(used["consumer"]),
            "dst_resources": list(used["producer"]),
            "warp_idx": self.warps,
            **options,
        }
        self.tasks.append(kind(num_warps=warps, schedule=captured, **options))
        return self

    @property
    def warps(self):
        return sum(task.num_warps for task in self.tasks)

    def verify(self, edges=None, **options):
        resources = itertools.chain(*[task.resources for task in self.tasks])
        graph = {resource: [] for resource in resources} | (edges or {})
        return ts.TaskManager(self.tasks, graph, **{"verbose": False, **options})

    def run(self, edges=None, **options):
        """In a kernel: lay out, verify, set up and run."""
        allocator = options.pop("smem_allocator", None) or laid_out(self)
        manager = self.verify(edges, smem_allocator=allocator, **options)
        manager.setup_resources_and_tasks()
        manager.run()
        return manager


def laid_out(team, *phases):
    allocator = ts.SmemAllocator()
    for resource in dict.fromkeys(r for task in team.tasks for r in task.resources):
        allocator.add_resource(resource)
    if phases:
        allocator.add_alias_group(phases)
    allocator.compute_layout()
    return allocator


class Source(ts.MemoryResource):
    """Gives the rows of a matrix, each lane its column; and whether a row's number is odd."""

    def __init__(self, matrix, name="source"):
        super().__init__(name=name)
        self.matrix = matrix
        self.value = ts.TaskLocalVariable(dtype=Int32)
        self.is_odd = ts.TaskLocalVariable(dtype=Boolean)

    @ts.consumer_work(returns="value")
    def read(self, stage_info, shift=0):
        return self.matrix[stage_info.loop_offset + shift, cute.arch.lane_idx()]

    @ts.consumer_work(returns="is_odd", work_attrs=AUXILIARY)
    def parity(self, stage_info):
        return stage_info.loop_offset % 2 == 1


class Stages(ts.MemoryResource):
    """A ring of rows in shared memory, which threads write or a bulk copy fills."""

    def __init__(self, name, pipeline_config, matrix=None):
        super().__init__(name=name, pipeline_config=pipeline_config)
        self.matrix = matrix
        count = ROW * pipeline_config.num_stages
        self.rows = ts.SmemAllocation("rows", dtype=Int32, count=count)
        self.value = ts.TaskLocalVariable(dtype=Int32)

    def get_smem_requirements(self):
        return [self.rows]

    def row(self, stage_info):
        return stage_info.context.smem_ptr(self.rows) + ROW * stage_info.stage_idx

    @ts.producer_work
    def write(self, stage_info, value):
        (self.row(stage_info) + cute.arch.lane_idx()).store(value)

    @ts.producer_work
    @cute.jit
    def copy(self, stage_info, count=ROW, first=0):
        source = self.matrix[stage_info.loop_offset, None].iterator + first
        if primitives.elect_sync():
            bulk_load(self.row(stage_info) + first, source, 4 * count, stage_info.barrier)

    @ts.consumer_work(returns="value")
    def read(self, stage_info):
        return (self.row(stage_info) + cute.arch.lane_idx()).load()


def bulk_load(target, source, size, barrier, blocks=None):
    copy = BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL, multicast=blocks is not None)
    operands = target.address, source.address, Int32(size), barrier.address
    copy(*[operand.ir for operand in operands], *[blocks] * (blocks is not None))


class Sink(ts.MemoryResource):
    """Adds values to the rows of a matrix."""

    def __init__(self, matrix, name="sink"):
        super().__init__(name=name)
        self.matrix = matrix

    @ts.producer_work
    def write(self, stage_info, value, shift=0):
        self.matrix[stage_info.loop_offset + shift, cute.arch.lane_idx()] += value


def launcher(body, warps, grid=1, **options):
    """Return host code for a kernel that calls a plain function with its arguments."""

    @cute.kernel
    def kernel(arguments):
        body(*arguments)

    @cute.jit
    def launch(a, out, n):
        kernel((a, out, n)).launch(grid=grid, block=32 * warps, **options)

    return launch
