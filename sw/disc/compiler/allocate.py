"""The third pass: an address for every region, from the lifetimes in the finished schedules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from disc.compiler.memory import Lifetime, Matrix, Region
from disc.compiler.schedule import Schedule
from disc.compiler.temporaries import Arena, Temporaries, users_of
from disc.config import Config
from disc.isa.instructions import SCRATCHPAD
from disc.numbers.formats import round_up
from disc.operators import Step


@dataclass(frozen=True)
class Allocation:
    lasting: Mapping[Region, int]
    """What the host or another job may use. It is in external memory."""
    temporary: Mapping[Step | None, Mapping[Region, int]]
    """By job. Regions share an address if no epoch uses both, or a task `overwrites` one with the other."""
    size: int
    """Of external memory."""


def allocate(
    schedules: Mapping[Step | None, Schedule],
    inputs: Iterable[Matrix],
    config: Config,
    scratchpad_bytes: int,
    weights_at: int | None = None,
    rest_at: int = 0,
) -> Allocation:
    alignment = config.bus_bytes
    used = (region for each in schedules.values() for region in users_of(each.phases))
    regions = [
        *(matrix.region for matrix in inputs),
        *(matrix.region for each in schedules.values() for matrix in each.job.results.values()),
        *(region for region in used if region.lifetime is not Lifetime.TEMPORARY),
    ]
    shared = [each for each in regions if each.is_weights and weights_at is not None]
    shared.sort(key=lambda each: (str(each), each.size))  # the order of first use depends on the schedule
    lasting, end = {}, 0
    for start, group in ((weights_at or 0, shared), (rest_at, regions)):
        end = max(end, start)
        for region in [each for each in dict.fromkeys(group) if each not in lasting]:
            lasting[region], end = end, end + round_up(region.size, alignment)

    temporary, size = {}, end
    for step, schedule in schedules.items():
        own, addresses = Temporaries(schedule.phases, lasting), {}
        scratchpad, external = Arena(SCRATCHPAD, alignment, scratchpad_bytes), Arena(end, alignment)
        for first in dict.fromkeys([*schedule.residents, *own.by_worth(config.geometry)]):
            if epochs := own.epochs.get(first):
                address = scratchpad.take(first.size, epochs)
                addresses[first] = address or external.take(first.size, epochs)
        temporary[step] = {region: addresses[first] for region, first in own.firsts.items()}
        size = max(size, external.end)
    return Allocation(lasting, temporary, size)
