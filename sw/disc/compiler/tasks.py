"""What lowering makes of operators, and what the other passes ask of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property

from disc.compiler.assembly.assembler import Value
from disc.compiler.assembly.barriers import Tokens
from disc.compiler.assembly.emitter import Emitter
from disc.compiler.assembly.shares import Grid, own_shares
from disc.compiler.memory import Matrix
from disc.compiler.planning.team import Moved, Team
from disc.isa import costs
from disc.isa.buffers import Geometry


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """Work on some `tokens`, in each of some independent `groups`. Cores may divide both."""

    name: str
    block: int | None = None
    """Its operator's, which `lower` fills in."""
    tokens: Tokens
    groups: int = 1
    """Heads, or groups of columns."""
    grid: Grid | None = None
    """Without one, all of the team's cores work, each on its own."""
    fused: tuple[str, ...] = ()
    """The other layers whose work it does."""

    @property
    def writes(self) -> tuple[Matrix, ...]:
        raise NotImplementedError

    @cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        """All that it reads or writes: those in its fields."""
        return tuple(_matrices(self))

    @property
    def overwrites(self) -> tuple[Matrix, Matrix] | None:
        """A result, and a source whose place it may take: each element is read once, before it is written."""
        return None

    @property
    def divided(self) -> tuple[Tokens, ...]:
        """The sets of which `emit` takes a share. With none, every core does all the work."""
        return (self.tokens,)

    def passes(self, matrix: Matrix, geometry: Geometry) -> float:
        """Roughly how often it loads or stores each byte of one of its `matrices`."""
        return 1

    def least_cycles(self, geometry: Geometry) -> float:
        """Roughly those of one core that does it all, and never waits for memory."""
        return sum(costs.vector_cycles(geometry, each.rows, each.width) for each in self.writes)

    def cycles(self, team: Team, is_external: Callable[[Matrix], bool]) -> float:
        """A rough estimate."""
        geometry, grid, moved = team.config.geometry, self.working_cores(team.cores), Moved()
        for matrix in filter(is_external, self.matrices):
            size = matrix.size * self.passes(matrix, geometry) / grid.cores
            moved += Moved(written=size) if matrix in self.writes else Moved(read=size)
        return team.cycles(grid, moved, self.least_cycles(geometry) / grid.cores)

    def working_cores(self, cores: int) -> Grid:
        """Of a team of so many."""
        return self.grid or Grid(cores)

    def emit_shares(self, code: Emitter, cores: int) -> None:
        """All of its instructions, for a team of so many cores."""
        for group, shares in own_shares(code, cores, self.working_cores(cores), self.groups, self.divided):
            self.emit(code, group, *shares)

    def emit(self, code: Emitter, group: Value, *shares: Tokens) -> None:
        """The kernel: the instructions for one group, and a share of each set in `divided`."""
        raise NotImplementedError

    def touches(self, matrix: Matrix) -> bool:
        return any(each.extent.overlaps(matrix.extent) for each in self.matrices)


@dataclass(frozen=True)
class Phase:
    """A task, within which no core touches what another writes."""

    task: Task
    epoch: int
    """All cores have ended one epoch's transfers before any stores in the next, or loads what was stored."""


def _matrices(value: object) -> Iterator[Matrix]:
    if isinstance(value, Matrix):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _matrices(each)
    elif is_dataclass(value):
        for field in fields(value):
            yield from _matrices(getattr(value, field.name))
