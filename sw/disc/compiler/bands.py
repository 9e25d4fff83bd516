"""The scheduler's rule for two linear layers whose intermediate tensor is too large for the scratchpad.

They take turns, each on a band of the tokens, so only one band of that tensor exists at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from disc.compiler.assembly.barriers import Tokens
from disc.compiler.kernels.linear import Multiplication
from disc.compiler.memory import Extent, Matrix, Region
from disc.compiler.planning.linear import LinearWork, fewest_cycles
from disc.compiler.planning.team import Team
from disc.compiler.tasks import Phase, Task
from disc.compiler.temporaries import Residents, Temporaries
from disc.numbers.formats import ceil_div

_COUNTS = (1, 2, 4, 8)  # each band has instructions of its own

_Pair = tuple[Multiplication, Multiplication]


def in_bands(phases: Sequence[Phase], temporaries: Temporaries, team: Team) -> list[Task]:
    """The phases' tasks, with bands where those are faster."""
    pairs = {
        pair[1].source.region: pair
        for first, second in pairwise(phases)
        if (pair := _pair(first.task, second.task, temporaries))
    }
    least = {region: _band(second.source, _COUNTS[-1]).size for region, (_, second) in pairs.items()}
    residents = Residents(temporaries, team.config, team.scratchpad_bytes, least)
    replaced: dict[Task, list[Task]] = {}
    for region, pair in pairs.items():
        room = residents.arena.free_bytes(temporaries.epochs[region]) + least[region] * (region in residents)
        if pair[0] not in replaced and (count := _best_count(team, pair, residents, room)) > 1:
            replaced |= {pair[0]: list(_banded(pair, count)), pair[1]: []}
    return [task for phase in phases for task in replaced.get(phase.task, [phase.task])]


def _pair(first: Task, second: Task, temporaries: Temporaries) -> _Pair | None:
    """If the second alone reads what the first makes, and all tokens pass both."""
    if not isinstance(first, Multiplication) or not isinstance(second, Multiplication):
        return None
    between = second.source
    is_private = between.region in temporaries.firsts and len(temporaries.users[between.region]) == 2
    is_whole = between.size == between.region.size and first.tokens == second.tokens == Tokens(between.rows)
    is_plain = first.results == (between,) and not (first.addition or first.refilling or second.refilling)
    return (first, second) if is_private and is_whole and is_plain else None


def _best_count(team: Team, pair: _Pair, residents: Residents, room: float) -> int:
    between = pair[1].source

    def cycles(count: int) -> float:
        spare = room - _band(between, count).size

        def is_external(matrix: Matrix) -> bool:
            return spare < 0 if matrix is between else residents.lacks(matrix)

        free = spare if spare >= 0 else room
        return count * sum(fewest_cycles(team, _work(each, is_external, free, count)) for each in pair)

    # Bands that are narrower than the room asks for can only make room for the weights.
    fitting = [count for count in _COUNTS if _band(between, count).size <= room]
    return min(dict.fromkeys([1, *fitting[: 1 + any(each.carried for each in pair)]]), key=cycles)


def _work(
    layer: Multiplication, is_external: Callable[[Matrix], bool], free: float, count: int
) -> LinearWork:
    work = layer.work(is_external, staging=1 / count if layer.weight.size <= free else None)
    return replace(work, rows=ceil_div(work.rows, count))


def _band(matrix: Matrix, count: int) -> Matrix:
    """Room for one of so many."""
    rows = ceil_div(matrix.rows, count)
    region = Region(matrix.region.layer, "band", rows * matrix.stride, matrix.region.lifetime)
    return replace(matrix, extent=Extent(region, 0, region.size), rows=rows)


def _banded(pair: _Pair, count: int) -> Iterator[Task]:
    (first, second), band = pair, _band(pair[1].source, count)
    for start in range(0, second.source.rows, band.rows):
        own = band.view(0, min(band.rows, second.source.rows - start))
        yield replace(first.on_rows(start, own.rows), results=(own,))
        yield replace(second.on_rows(start, own.rows), source=own)
