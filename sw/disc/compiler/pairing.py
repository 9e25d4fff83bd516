"""Whether two branches run side by side, each on half of the cores, or in turn on all of them."""

from collections.abc import Mapping, Sized

from disc.compiler.allocate import allocate
from disc.compiler.lower import lower
from disc.compiler.planning.team import Team
from disc.compiler.schedule import schedule
from disc.config import Config
from disc.dram import Dram
from disc.isa.instructions import SCRATCHPAD
from disc.operators import Step, work
from disc.quantisation.parameters import QuantisedGraph

_LEAST_SAVING = 0.01  # of taking turns, since the estimates leave out some waits that grow with a team


def pairing_pays(
    quantised: QuantisedGraph, config: Config, tokens: int, inputs: Mapping[str, Sized], dram: Dram
) -> bool:
    """Half of the cores divide the work better, but have half of the scratchpad, and an odd core rests."""
    if not config.can_pair or not (dram.bandwidth or config.cores % 2):
        return config.can_pair
    row_counts = work.row_counts(quantised.graph, tokens, inputs)

    def pass_cycles(team: Team) -> float:
        lowered, step = lower(quantised, team, row_counts, [Step()], keep=False), Step()
        planned = schedule(lowered.jobs[step], team, quantised.graph.differences_forced)
        addresses = allocate({step: planned}, (), config, team.scratchpad_bytes).temporary[step]
        return sum(
            phase.task.cycles(team, lambda each: addresses.get(each.region, 0) < SCRATCHPAD)
            for phase in planned.phases
        )

    in_turn, together = 2 * pass_cycles(Team(config, False, dram)), pass_cycles(Team(config, True, dram))
    return in_turn > (1 - _LEAST_SAVING) * together
