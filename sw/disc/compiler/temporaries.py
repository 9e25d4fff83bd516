"""How long a job's temporaries live, and which of them the scratchpad holds."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from disc.compiler.memory import Lifetime, Matrix, Region
from disc.compiler.tasks import Phase
from disc.config import Config
from disc.isa.buffers import Geometry
from disc.isa.instructions import SCRATCHPAD
from disc.numbers.formats import round_up


class Temporaries:
    """All but the `kept` ones. Those that overwrite each other in turn, as residuals do, form a chain."""

    def __init__(self, phases: Sequence[Phase], kept: Container[Region]) -> None:
        self._phases, self.users = phases, users_of(phases)
        self.firsts = {
            region: region
            for region in self.users
            if region.lifetime is Lifetime.TEMPORARY and region not in kept
        }
        """Of each one's chain, which stands for all of it."""
        for phase in phases:
            if (pair := _overwritten(phase)) and self._can_chain(*pair):
                self.firsts[pair[0]] = self.firsts[pair[1]]
        self.epochs: dict[Region, range] = {}
        """Of each chain, from the first that touches it to the last."""
        for region, first in self.firsts.items():
            stop = max(self.users[region][-1].epoch + 1, self.epochs.get(first, range(0)).stop)
            self.epochs[first] = range(self.users[first][0].epoch, stop)

    def by_worth(self, geometry: Geometry) -> list[Region]:
        """The chains, by the traffic that each saves for the room and the time that it takes."""
        moved = dict.fromkeys(self.epochs, 0.0)
        for task in (phase.task for phase in self._phases):
            for matrix in (each for each in task.matrices if each.region in self.firsts):
                moved[self.firsts[matrix.region]] += matrix.size * task.passes(matrix, geometry)
        return sorted(moved, key=lambda each: -moved[each] / max(each.size, 1) / len(self.epochs[each]))

    def _can_chain(self, result: Region, source: Region) -> bool:
        """From the result's first use on, only the tasks that overwrite the source may touch it."""
        if result not in self.firsts or source not in self.firsts:
            return False
        start = self.users[result][0].epoch
        late = (each for each in self.users[source] if each.epoch >= start)
        return all(_overwritten(each) == (result, source) for each in late)


def users_of(phases: Iterable[Phase]) -> dict[Region, list[Phase]]:
    """In order of first use."""
    users: dict[Region, list[Phase]] = {}
    for phase in phases:
        for region in dict.fromkeys(matrix.region for matrix in phase.task.matrices):
            users.setdefault(region, []).append(phase)
    return users


def _overwritten(phase: Phase) -> tuple[Region, Region] | None:
    """Those of its task's `overwrites`, if the rows lie alike in them."""
    match phase.task.overwrites:
        case result, source if (result.extent[1:], result.region.size) == (
            source.extent[1:],
            source.region.size,
        ):
            return result.region, source.region
    return None


class Arena:
    """So many bytes from `start`, each taken for some epochs."""

    def __init__(self, start: int, alignment: int, size: float = float("inf")) -> None:
        self._start = self.end = start
        self._alignment, self._size = alignment, size
        self._taken: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def take(self, size: int, epochs: range) -> int | None:
        """The lowest address with room, if there is one."""
        address = self._lowest(size, epochs)
        if address is not None:
            end = address + round_up(size, self._alignment)
            for epoch in epochs:
                self._taken[epoch].append((address, end))
            self.end = max(self.end, end)
        return address

    def has_room(self, size: int, epochs: range) -> bool:
        return self._lowest(size, epochs) is not None

    def free_bytes(self, epochs: range) -> float:
        """Wherever they lie."""
        return self._size - max(sum(end - start for start, end in self._taken[each]) for each in epochs)

    def _lowest(self, size: int, epochs: range) -> int | None:
        address = self._start
        for start, end in sorted({each for epoch in epochs for each in self._taken[epoch]}):
            if address + size <= start:
                break
            address = max(address, end)
        return address if self._size and address + size <= self._start + self._size else None


class Residents:
    """What the scratchpad would hold of some phases' temporaries, if some of them had other `sizes`.

    The planner prices tasks by this, and `allocate` then takes the same `order`.
    """

    def __init__(
        self,
        temporaries: Temporaries,
        config: Config,
        scratchpad_bytes: int,
        sizes: Mapping[Region, int] | None = None,
    ) -> None:
        self._firsts, self.arena = temporaries.firsts, Arena(SCRATCHPAD, config.bus_bytes, scratchpad_bytes)
        self.order: dict[Region, None] = {}
        for region in temporaries.by_worth(config.geometry) if scratchpad_bytes else ():
            self.add(region, temporaries.epochs[region], (sizes or {}).get(region))

    def add(self, region: Region, epochs: range, size: int | None = None) -> None:
        """If there is room."""
        if self.arena.take(size or region.size, epochs) is not None:
            self.order[region] = None

    def lacks(self, matrix: Matrix) -> bool:
        return matrix.region not in self

    def __contains__(self, region: Region) -> bool:
        return self._firsts.get(region, region) in self.order
