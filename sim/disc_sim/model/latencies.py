"""The units' fixed cycles, from the gateware's own constants."""

from collections.abc import Mapping

from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc.isa.instructions import Instruction
from disc_hw.array import Array
from disc_hw.array.dispatch import Dispatcher
from disc_hw.array.feeder import Feeder
from disc_hw.array.lane import Lane
from disc_hw.array.reducer import levels
from disc_hw.array.results import Results
from disc_hw.array.slicer import difference_latency
from disc_hw.control import Supervisor
from disc_hw.vector.control import last_stages
from disc_hw.vector.decoder import Route

AROUND_A_JOB = Supervisor.START_LATENCY + Supervisor.END_LATENCY
TAKE_TO_ISSUE = 2

ISSUE_TO_JOIN = Feeder.LATENCY + 2
"""From a command's last job to taking one that overlaps it."""
TURNAROUND = Dispatcher.TURNAROUND
MATMUL = TAKE_TO_ISSUE + Feeder.LATENCY + Lane.SUM_LATENCY + Results.LATENCY

_ROUTES = {
    isa.FINISH: ("quantise", Route.REALS, Route.OPERANDS),
    isa.NORMALISE: ("quantise", Route.REALS, Route.OPERANDS),
    isa.MEASURE: ("last", Route.MOMENTS, Route.NORM_FACTORS),
    isa.MERGE: ("last", Route.HELD_SUMS, Route.OPERANDS),
    isa.ADD: Route.REALS,
    isa.QUANTISE: Route.OPERANDS,
    isa.ROTATE: Route.OPERANDS,
    isa.WEIGH: Route.STATES,
    isa.COPY: Route.COPIES,
    isa.THRESHOLD: Route.MASKS,
    isa.COMPARE: Route.MARKS,
    isa.LIST: Route.INDICES,
}
"""An instruction's route; or a field, and the routes without and with it."""


def of_sliced(geometry: Geometry) -> int:
    """Beyond the cycles of its sets."""
    return 1 + difference_latency(geometry) + Lane.UPDATED_LATENCY


def of_vector(geometry: Geometry, instruction: Instruction, fields: Mapping[str, int]) -> int:
    """Beyond the cycles of its words."""
    route = _ROUTES[instruction]
    if isinstance(route, tuple):
        route = route[2] if fields[route[0]] else route[1]
    return last_stages(geometry)[route] + 1


def end_to_pop(mixing: bool) -> int:
    """From a job's slowest lane to the reducer. ROUND_TRIP is a score's of one pair, from issue to issue."""
    return Array.ROUND_TRIP - 2 - 2 * mixing


def pop_cycles(geometry: Geometry, mixing: bool) -> int:
    return geometry.pieces if mixing else 1


def pop_to_maximum(geometry: Geometry) -> int:
    """Until a mix may issue the row."""
    return levels(geometry) + 2


def pop_to_done(geometry: Geometry, mixing: bool) -> int:
    return pop_cycles(geometry, mixing) + levels(geometry) + Results.LATENCY + 1
