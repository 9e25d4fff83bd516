"""The cores that run one program, and what transfers cost them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from disc.compiler.assembly.shares import Grid
from disc.config import Config
from disc.dram import Dram
from disc.isa import costs
from disc.isa.instructions import Instruction, Unit
from disc.numbers.formats import ceil_div

_PLACES = 8  # side by side in a matrix, over which a row's beats are averaged
_FEW_CLUSTERS = 8
_IDLING = 1.005  # in a tie all cores work, since these estimates are rough
_SHARPNESS = 6  # of the maximum of two times, since no two units overlap perfectly


@dataclass(frozen=True, slots=True)
class Moved:
    """By one core: its DMA's cycles each way, and its share of the external bytes."""

    loading: float = 0
    storing: float = 0
    read: float = 0
    written: float = 0
    inside: float = 0
    """The cycles of `loading` that are from the scratchpad."""

    def __add__(self, other: "Moved") -> "Moved":
        cycles = self.loading + other.loading, self.storing + other.storing
        sizes = self.read + other.read, self.written + other.written
        return Moved(*cycles, *sizes, self.inside + other.inside)

    def __mul__(self, times: float) -> "Moved":
        cycles, sizes = (
            (self.loading * times, self.storing * times),
            (self.read * times, self.written * times),
        )
        return Moved(*cycles, *sizes, self.inside * times)


class Load(NamedTuple):
    """Of the busiest core."""

    visits: int
    """To heads, or to groups of columns."""
    tiles: int
    rows: int
    """In a tile."""


def load_of(grid: Grid, groups: int, rows: int, most: int, whole: bool = False) -> Load:
    """With so many `rows` in each group and at `most` so many in a tile. `whole` groups are not divided."""
    visits = ceil_div(groups, grid.clusters)
    own = visits * rows if whole else ceil_div(rows * groups, grid.clusters)
    visits += not whole and bool(grid.clusters % groups and groups % grid.clusters)
    tiles = visits * ceil_div(own, visits * grid.members * most)
    return Load(visits, tiles, ceil_div(own, tiles * grid.members))


@dataclass(frozen=True)
class Team:
    """All of a device's cores, or if `paired` half of them, beside a team that is as busy."""

    config: Config
    paired: bool
    dram: Dram

    @property
    def cores(self) -> int:
        return self.config.cores // (1 + self.paired)

    @property
    def scratchpad_bytes(self) -> int:
        return self.config.scratchpad_bytes // (1 + self.paired)

    def grids(self, groups: int) -> Iterator[Grid]:
        """All cores first. Fewer may be faster, since each reads what its share needs."""
        sides = [1 << bits for bits in range(self.cores.bit_length())] if self.config.axes else [1]
        for members in sides:
            yield Grid(self.cores // members, members, bool(self.config.axes))
        for clusters in sides if self.config.axes else ():
            if (members := self.cores // clusters).bit_count() > 1:
                yield Grid(clusters, members, True)
        for members in sides:
            for clusters in range(self.cores // members - 1, 0, -1):
                if clusters <= _FEW_CLUSTERS or groups % clusters == 0 or clusters % groups == 0:
                    yield Grid(clusters, members, bool(self.config.axes))

    def moved(self, transfer: Instruction, rows: float, row_bytes: int, external: float = 1) -> Moved:
        """`external` is this core's share of the rows' bytes in external memory."""
        cycles, size = _row(self.config, self.dram.line_bytes, transfer, row_bytes)
        if transfer.unit is Unit.LOAD:
            return Moved(
                loading=rows * cycles, read=rows * size * external, inside=rows * cycles * (not external)
            )
        return Moved(storing=rows * cycles, written=rows * size * external)

    def cycles(self, grid: Grid, moved: Moved, working: float = 0) -> float:
        """If each of a grid's cores moves so much, while its other units work for so long."""
        config, users = self.config, grid.cores * (1 + self.paired)
        byte_cycles = users / self.dram.sustained
        # Loads keep their order, so while all cores read the scratchpad the memory has only stores to serve.
        reading = moved.inside + byte_cycles * (moved.read + min(moved.read, moved.written))
        at_memory = max(
            byte_cycles * (moved.read + moved.written), reading if byte_cycles * moved.read else 0
        )
        if config.port_count < config.cores:
            each_way = config.port_count * config.bus_bytes
            at_memory = max(at_memory, users * max(moved.read, moved.written) / each_way)
        own = max(working, moved.loading, moved.storing)
        both = (own**_SHARPNESS + at_memory**_SHARPNESS) ** (1 / _SHARPNESS)
        return both if grid.cores == self.cores else both * _IDLING


@cache
def _row(config: Config, line_bytes: int, transfer: Instruction, row_bytes: int) -> tuple[float, float]:
    """Its cycles, and its bytes in whole lines."""
    starts = range(0, _PLACES * row_bytes, row_bytes)
    on_bus, in_lines = (
        costs.row_cost(config.geometry, size, transfer, row_bytes, starts)
        for size in (config.bus_bytes, max(config.bus_bytes, line_bytes))
    )
    return on_bus.cycles(), in_lines.bytes
