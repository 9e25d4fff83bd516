"""How a team cuts a linear layer, and whether the layer gains from running on differences."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from disc.compiler.assembly.shares import Grid
from disc.compiler.memory import Kind
from disc.compiler.planning.team import Moved, Team, load_of
from disc.compiler.tiling import LinearTiling
from disc.isa import costs
from disc.isa import instructions as isa
from disc.numbers.differences import PAPER_MEAN_WIDTH
from disc.numbers.formats import GROUP, ceil_div

_LEAST_SAVING = 0.05  # of differences, whose widths are not known yet
_TRAFFIC_PENALTY = 0.02  # of two cuts that are as fast, the one that moves less takes less energy
_FILLING = 20  # cycles of the array's pipeline, for each instruction
_PHASE = 1000  # cycles that a task of its own takes to start and to drain
_MOST_VISITS = 4
_FEWEST_ROWS = 8
_FEWEST_CHUNKS = 6  # with fewer, one instruction no longer hides a tile's other loads
_NEAR = 1.15


@dataclass(frozen=True)
class LinearWork:
    rows: int
    width: int
    depth: int
    source_external: bool
    results: tuple[tuple[Kind, bool], ...]
    """Each with whether it is external."""
    residuals: tuple[bool, ...]
    """Likewise, the reals that it loads for each result."""
    differential: bool
    short_sums: bool
    groups: int | None = None
    """Of columns, if they are settled."""
    staging: float | None = None
    """If the scratchpad has room for its weights, the share of copying them that falls to these rows."""
    mean_width: float = 3
    """Of the differences. A cut matters most when they are narrow, so it is chosen for such."""


@dataclass(frozen=True)
class Cut:
    grid: Grid
    groups: int
    """Of columns."""
    tile_rows: int
    tile_chunks: int | None = None
    staged: bool = False
    """Whether the weights are first copied to the scratchpad, since they are read more than once."""

    @property
    def shares_operands(self) -> bool:
        """Whether all clusters take the same rows, and read them together."""
        return self.groups % self.grid.clusters == 0 and self.grid.multicast and self.grid.clusters > 1

    @property
    def copies_operands(self) -> bool:
        """Whether a tile's earlier operands are dead once any core has read them for its last columns."""
        return self.groups == 1 or (self.shares_operands and self.groups == self.grid.clusters)


def sums_transfers(short: bool) -> tuple[isa.Instruction, isa.Instruction]:
    return (isa.LOAD_SHORT_SUMS, isa.STORE_SHORT_SUMS) if short else (isa.LOAD_SUMS, isa.STORE_SUMS)


def differences_pay(team: Team, work: LinearWork) -> bool:
    """Whether slices of a typical width save more cycles than their traffic costs."""
    sliced = replace(work, differential=True)
    cycles = cycles_of(team, replace(sliced, mean_width=PAPER_MEAN_WIDTH), best_cut(team, sliced))
    return cycles < (1 - _LEAST_SAVING) * fewest_cycles(team, replace(work, differential=False))


def best_cut(team: Team, work: LinearWork) -> Cut:
    return _fastest(team, work)[1]


def fewest_cycles(team: Team, work: LinearWork) -> float:
    return _fastest(team, work)[0]


@cache
def _fastest(team: Team, work: LinearWork) -> tuple[float, Cut]:
    """With more groups each core reads fewer weights, which may then stay in its banks, but more operands."""
    geometry = team.config.geometry
    most = geometry.tile_rows
    best = Cut(Grid(team.cores), work.groups or 1, most)
    least = cycles_of(team, work, best)
    if team.cores == 1:
        halved = replace(best, tile_rows=min(ceil_div(work.rows, 2), most))
        return min((least, best), (cycles_of(team, work, halved), halved), key=lambda each: each[0])
    unit = max(geometry.lanes, GROUP)
    even = (each for each in range(2, _MOST_VISITS * team.cores + 1) if work.width % (each * unit) == 0)
    for groups in [work.groups] if work.groups else (1, *even):
        for grid, staged in product(team.grids(groups), (False, True) if work.staging else [False]):
            rows = most
            while rows == most or rows >= _FEWEST_ROWS:
                cut = Cut(grid, groups, rows, staged=staged)
                if _working(team, work, cut) >= least:
                    break
                cycles, cut = _at_best_depth(team, work, cut, least)
                if cycles < least:
                    least, best = cycles, cut
                rows = load_of(grid, groups, work.rows, rows).rows * 2 // 3
    return least, best


def _at_best_depth(team: Team, work: LinearWork, cut: Cut, least: float) -> tuple[float, Cut]:
    """Only a cut that comes near the `least` cycles so far is worth trying with shallower tiles."""
    cycles = cycles_of(team, work, cut)
    chunks = min(team.config.geometry.tile_chunks, ceil_div(work.depth, team.config.width))
    while cycles < _NEAR * least and (chunks := chunks // 2) >= _FEWEST_CHUNKS:
        shallower = replace(cut, tile_chunks=chunks)
        if (fewer := cycles_of(team, work, shallower)) >= cycles:
            break
        cycles, cut = fewer, shallower
    return cycles, cut


def _working(team: Team, work: LinearWork, cut: Cut) -> float:
    """A bound on `cycles_of` that is quick to find."""
    geometry = team.config.geometry
    share = work.mean_width / 8 if work.differential else 1
    return share * work.rows * work.width * work.depth / (cut.grid.cores * geometry.lanes * geometry.width)


def cycles_of(team: Team, work: LinearWork, cut: Cut) -> float:
    geometry, grid = team.config.geometry, cut.grid
    tiling = LinearTiling(geometry, work.width // cut.groups, work.depth, cut.tile_chunks)
    visits, tiles, rows = load_of(grid, cut.groups, work.rows, cut.tile_rows)
    across, deep = ceil_div(tiling.width, tiling.columns), ceil_div(work.depth, tiling.tile_depth)
    columns, operand_bytes = min(tiling.columns, tiling.width), Kind.OPERANDS.bytes_of(tiling.tile_depth)

    # For one instruction of the array, and for one tile of results
    batch, own = geometry.weight_batch, 1 / grid.clusters if cut.shares_operands else 1
    fetched = 0 if cut.staged else 1 / grid.members
    weights = team.moved(isa.LOAD_WEIGHTS, columns / batch, batch * tiling.tile_depth, fetched)
    operands = team.moved(isa.LOAD_OPERANDS, rows, operand_bytes, own * work.source_external)
    results, residuals, sums_in, sums_out = Moved(), Moved(), Moved(), Moved()
    for kind, external in work.results:
        store = isa.STORE_OPERANDS if kind is Kind.OPERANDS else isa.STORE_REALS
        results += team.moved(store, rows, kind.bytes_of(columns), external)
    for external in work.residuals:
        residuals += team.moved(isa.LOAD_ADDEND, rows, Kind.REALS.bytes_of(columns), external)

    # For one tile of rows
    slots, chunks = ceil_div(tiling.width, geometry.lanes), ceil_div(work.depth, geometry.width)
    working, copied = float(costs.matmul_cycles(rows, slots, chunks)), Moved()
    if work.differential:
        operands += team.moved(isa.LOAD_PREVIOUS, rows, operand_bytes, own)
        size = (Kind.REALS if work.short_sums else Kind.SUMS).bytes_of(columns)
        sums_in, sums_out = (team.moved(each, 1, rows * size) for each in sums_transfers(work.short_sums))
        copied = team.moved(isa.LOAD_SOURCE, rows, operand_bytes, work.source_external)
        copied = (copied + team.moved(isa.STORE_REALS, rows, operand_bytes)) * (deep / cut.groups)
        working *= costs.sliced_share(geometry, work.mean_width, ceil_div(columns, geometry.lanes))
        # Each half of SUMS is loaded, added to and stored in turn.
        waiting = max(sums_in.loading, sums_out.storing) + team.dram.latency + _FILLING
        working = max(working, working / 2 + across * waiting)
    finishing = costs.vector_cycles(geometry, rows, columns) * max(len(work.results), 1)
    working = max(working + _FILLING * across * deep, finishing * across)
    moved = operands * (deep * (1 if tiling.operands_stay else across))
    # A lone tile's sums move before and after its work, which is counted below. Exact ones are so large
    # that counting them here too would turn a team away from differences.
    are_apart = team.cores > 1 and tiles * across == 1 and not work.short_sums
    moved += (results + residuals + (Moved() if are_apart else sums_in + sums_out)) * across
    moved += copied if cut.copies_operands else Moved()

    fresh = visits if tiling.weights_stay else tiles
    with_weights = moved + weights * (across * deep)
    total = fresh * team.cycles(grid, with_weights, working) + (tiles - fresh) * team.cycles(
        grid, moved, working
    )
    if team.cores == 1 and tiles > 1:  # its first and last tiles overlap the layers before and after
        return total
    total += team.cycles(grid, weights + operands + sums_in) + team.cycles(grid, sums_out)
    total += finishing + team.cycles(grid, results)
    if work.differential and not cut.copies_operands:
        total += team.cycles(grid, copied * tiles) + _PHASE + 2 * team.dram.latency
    external = (with_weights * fresh + moved * (tiles - fresh)).read
    if cut.staged and work.staging:
        own_rows, size = work.width / batch / team.cores, batch * work.depth
        staging = team.moved(isa.LOAD_SOURCE, own_rows, size) + team.moved(isa.STORE_REALS, own_rows, size, 0)
        total += work.staging * (team.cycles(Grid(team.cores), staging) + _PHASE)
        external += work.staging * staging.read
    return total + _TRAFFIC_PENALTY * external / team.config.bus_bytes
