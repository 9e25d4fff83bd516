"""The four passes in turn, and what the host needs of their results."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from disc.compiler import kernels as kernels  # they register their operators
from disc.compiler.allocate import allocate
from disc.compiler.emit import Program, emit
from disc.compiler.kernels.linear import Multiplication
from disc.compiler.lower import lower
from disc.compiler.memory import Matrix, Region
from disc.compiler.planning.team import Team
from disc.compiler.schedule import schedule
from disc.compiler.tasks import Task
from disc.config import Config
from disc.dram import IDEAL, Dram
from disc.errors import UserError
from disc.host.garbage import uncollected
from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS, INSTRUCTION_BYTES
from disc.numbers.formats import round_up
from disc.operators import SAR_MODES, Graph, Linear, Step
from disc.operators.evaluation import Sizes
from disc.quantisation.parameters import QuantisedGraph

_Task = TypeVar("_Task", bound=Task)


@dataclass(frozen=True)
class Compiled:
    config_id: int
    cores: int
    """Those that run it."""
    paired: bool
    """Whether it is for half of the cores, beside another program."""
    code: Mapping[Step | None, Program]
    """The set-up's, if there is one, is under None."""
    places: Mapping[Step | None, int]
    """The address of each program."""
    addresses: Mapping[Region, int]
    """Of the regions that outlast a job."""
    tensors: Mapping[str, Matrix]
    """The inputs and the output."""
    conditioning: Mapping[str, Matrix]
    memory_bytes: int

    @property
    def setup(self) -> int | None:
        """The address of the program that runs once a picture, if there is one."""
        return self.places.get(None)

    @property
    def programs(self) -> dict[Step, int]:
        """The address of each step's."""
        return {step: address for step, address in self.places.items() if step}

    def address(self, matrix: Matrix) -> int:
        return self.addresses[matrix.region] + matrix.extent.start

    def tasks(self, kind: type[_Task]) -> Iterator[_Task]:
        """Those of one kind, in all programs."""
        phases = (phase for program in self.code.values() for phase in program.schedule.phases)
        return (phase.task for phase in phases if isinstance(phase.task, kind))

    def last_inputs(self) -> dict[str, Matrix]:
        """For each layer that runs on differences, where it keeps each token's last input."""
        return {task.name: task.carried.operands for task in self.tasks(Multiplication) if task.carried}


@uncollected()
def compile_graph(
    quantised: QuantisedGraph,
    config: Config,
    row_counts: Sizes,
    steps: Collection[Step],
    keep: bool = False,
    paired: bool = False,
    *,
    dram: Dram = IDEAL,
    weights_at: int | None = None,
    rest_at: int = 0,
) -> Compiled:
    """`row_counts` has every tensor's rows. With `keep`, all results can be read after a pass.

    The programs are planned for the `dram`, and give the same bits on any other.
    With `weights_at` the weights start there, and lie alike for any `row_counts`, so that several programs
    can share them. All else starts after them, at `rest_at` or later.
    """
    graph, team = quantised.graph, Team(config, paired, dram)
    check_switches(graph, config, steps)
    lowered = lower(quantised, team, row_counts, steps, keep)
    schedules = {step: schedule(job, team, graph.differences_forced) for step, job in lowered.jobs.items()}
    memory = allocate(schedules, lowered.inputs.values(), config, team.scratchpad_bytes, weights_at, rest_at)
    _check_reach(config, memory.size)
    code = {
        step: emit(each, {**memory.lasting, **memory.temporary[step]}, config)
        for step, each in schedules.items()
    }

    places, end = {}, memory.size
    for step, program in code.items():
        places[step], end = end, end + round_up(program.words.size, config.bus_bytes)
    # The sequencer fetches whole lines, also past `halt`.
    size = round_up(end + FETCH_INSTRUCTIONS * INSTRUCTION_BYTES, isa.PAGE_BYTES)
    _check_reach(config, size)
    output = {
        name: each
        for job in lowered.jobs.values()
        for name, each in job.results.items()
        if name == graph.body[-1].name
    }
    return Compiled(
        config_id=config.id,
        cores=team.cores,
        paired=paired,
        code=code,
        places=places,
        addresses=memory.lasting,
        tensors={**lowered.inputs, **output},
        conditioning=lowered.conditioning,
        memory_bytes=size,
    )


def check_switches(graph: Graph, config: Config, steps: Collection[Step]) -> None:
    needs = {
        ("CTR", "sparse"): any(step.tokens != "all" for step in steps),
        ("ST", "sparse"): any(step.attention in ("record", "masked") for step in steps),
        ("FMDQ", "slicing"): not graph.slicing_optional and any(op.differential for op in graph.of(Linear)),
        ("SAR", "sar"): any(step.attention in SAR_MODES for step in steps),
    }
    for (technique, switch), needed in needs.items():
        if needed and not getattr(config, switch):
            raise UserError(
                f"{technique} needs `{switch}`, which is off in this configuration; "
                f"set {switch} = true, or choose another method"
            )


def _check_reach(config: Config, size: int) -> None:
    reach = min(2**config.reach_bits, isa.SCRATCHPAD if config.scratchpad_bytes else 2**isa.ADDRESS_BITS)
    if size >= reach:
        unit, name = (2**40, "TiB") if reach >= isa.SCRATCHPAD else (2**30, "GiB")
        raise UserError(
            f"this run needs {size / unit:,.1f} {name} of memory, and addresses reach "
            f"{reach / unit:g} {name}; choose a smaller picture, or a method without masks such as ctr"
        )
