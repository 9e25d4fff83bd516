"""How a team cuts an attention, which scores ST keeps for its masks, and whether SAR stores its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from disc.compiler.assembly.shares import Grid
from disc.compiler.memory import Kind
from disc.compiler.planning.team import Team, load_of
from disc.compiler.tiling import AttentionTiling, span_of
from disc.isa import costs
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer
from disc.isa.words import MASK_BYTES
from disc.numbers.formats import KEY_BLOCK, MASK_BLOCK, ceil_div, round_up

_DRIFT = 1.03  # under masks, cores that share their keys wait for each other
_TRAFFIC_PENALTY = 0.02
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class AttentionWork:
    mode: str
    """As `Step.attention`. SAR's is `static` unless it stores or replays its scores."""
    heads: int
    groups: int
    queries: int
    """In a group, as `keys`."""
    keys: int
    head_width: int
    density: float
    """Of the busiest lane's pairs."""
    values_kept: bool
    """Whether they and the keys lie in external memory, for later steps."""
    keys_kept: bool = False
    """Whether the queries and the keys do."""


@dataclass(frozen=True)
class Plan:
    grid: Grid
    held_rows: int
    spilled_blocks: int = 0
    """On `record`, the last blocks, whose scores wait in memory. The others' are computed again."""


def query_unit(tiling: AttentionTiling, mode: str) -> int:
    """The queries that stay together, as they share a mask of SAR's; a power of two."""
    most = {
        "static": tiling.held_rows,
        **dict.fromkeys(
            ("store", "replay"), min(tiling.rows, tiling.geometry.shape(Buffer.SUMS).words // tiling.span)
        ),
    }.get(mode, 1)
    return 1 << min(most, MASK_BLOCK).bit_length() - 1


def storing_pays(team: Team, work: AttentionWork) -> bool:
    """Whether SAR's probabilities are better stored than computed again, if each is replayed once."""
    stored = sum(_fastest(team, replace(work, mode=mode))[0] for mode in ("store", "replay"))
    return stored < 2 * _fastest(team, replace(work, mode="static", keys_kept=True))[0]


def best_plan(team: Team, work: AttentionWork) -> Plan:
    return _fastest(team, work)[1]


@cache
def _fastest(team: Team, work: AttentionWork) -> tuple[float, Plan]:
    tiling = AttentionTiling(team.config.geometry, work.head_width, work.keys, work.mode == "masked")
    timed = ((_cycles(team, work, tiling, plan), plan) for plan in _plans(team, work, tiling))
    return min(timed, key=lambda each: each[0])


def _plans(team: Team, work: AttentionWork, tiling: AttentionTiling) -> Iterator[Plan]:
    unit = query_unit(tiling, work.mode)
    most = tiling.held_rows // unit * unit
    if work.mode in ("store", "replay") and not tiling.is_whole:
        most = unit  # each reads the values anew, and all members must do so equally often
    for grid in team.grids(work.heads * work.groups):
        if work.mode != "record":
            yield Plan(grid, most)
            continue
        rows = most
        while rows == most or rows >= _FEWEST_ROWS:  # fewer queries have room for more blocks of scores
            rows = load_of(grid, work.heads * work.groups, work.queries, rows, work.groups > 1).rows
            rooms = team.scratchpad_bytes, team.scratchpad_bytes - _key_bytes(work)
            fitting = (max(room, 0) // spill_bytes(team, tiling, rows, 1) for room in rooms)
            for blocks in sorted({min(each, tiling.blocks) for each in (tiling.blocks, *fitting)})[::-1]:
                yield Plan(grid, rows, blocks)
            rows = rows * 4 // 5 if team.scratchpad_bytes else 0


def spill_bytes(team: Team, tiling: AttentionTiling, rows: int, blocks: int) -> int:
    return team.cores * blocks * rows * Kind.REALS.bytes_of(tiling.span)


def _key_bytes(work: AttentionWork) -> int:
    """With the values."""
    return 2 * Kind.OPERANDS.bytes_of(work.groups * work.keys * work.heads * work.head_width)


def _cycles(team: Team, work: AttentionWork, tiling: AttentionTiling, plan: Plan) -> float:
    geometry, grid, mode, unit = team.config.geometry, plan.grid, work.mode, query_unit(tiling, work.mode)
    groups, queries = work.heads * work.groups, ceil_div(work.queries, unit)
    visits, tiles, rows = load_of(grid, groups, queries, plan.held_rows // unit, work.groups > 1)
    rows, blocks = rows * unit, tiling.blocks

    spilled = spill_bytes(team, tiling, plan.held_rows, plan.spilled_blocks)
    spills_out = spilled > team.scratchpad_bytes
    room = team.scratchpad_bytes - spilled * (not spills_out)
    values_out = work.values_kept or _key_bytes(work) // (1 + work.keys_kept) > room
    others_out = _key_bytes(work) * (work.queries / work.keys + (not work.values_kept)) > room

    # For the held queries and one block of keys
    pieces, size = ceil_div(work.head_width, tiling.channels), min(tiling.channels, work.head_width)
    size, keys = Kind.OPERANDS.bytes_of(size), work.keys / blocks
    values, scored = (
        team.moved(isa.LOAD_HASHED, keys * pieces, size, external / grid.members)
        for external in (values_out, values_out or work.keys_kept)
    )
    places = (blocks - 1) * KEY_BLOCK + span_of(geometry, (work.keys - 1) % KEY_BLOCK + 1)
    slots = max(work.density * places / blocks / geometry.lanes, 1)
    chunks = ceil_div(work.head_width, geometry.width)
    product = rows * slots * (chunks - 1 + 1 / geometry.tail_keys if tiling.tail else chunks)
    product *= _DRIFT if work.density < 1 and grid.members > 1 else 1
    merging = rows + costs.vector_cycles(geometry, rows, work.head_width)
    scores, score_bytes = costs.vector_cycles(geometry, rows, tiling.span), Kind.REALS.bytes_of(tiling.span)
    banks = values if mode == "replay" else scored + values
    moved, working = banks * (visits / tiles if tiling.keys_stay else 1), product * (1 + (mode != "replay"))
    if mode == "masked":
        moved += team.moved(isa.LOAD_MASKS, rows, MASK_BYTES)
    elif mode in ("store", "replay"):
        transfer = isa.STORE_REALS if mode == "store" else isa.LOAD_SCORES
        moved += team.moved(transfer, rows * work.density, score_bytes)
        moved += team.moved(isa.STORE_REALS, rows if mode == "store" else rows / unit, 2)
        working = max(working, merging + work.density * scores * (mode == "store"))
    moved += team.moved(isa.LOAD_OPERANDS, rows * pieces, size, others_out or work.keys_kept) * (
        1 / blocks if tiling.is_whole else 1
    )
    results = team.moved(isa.STORE_OPERANDS, rows * pieces, size, others_out)
    moved += results * (1 / blocks)

    total = (blocks - plan.spilled_blocks) * team.cycles(grid, moved, max(working, merging))
    ends = team.cycles(grid, banks) + team.cycles(grid, results) * min(tiling.rows / rows, 1)
    if mode == "record":
        masks = team.moved(isa.STORE_BITS, 1, round_up(rows * MASK_BYTES, team.config.bus_bytes))
        back, away = (
            team.moved(each, rows, score_bytes, spills_out) for each in (isa.LOAD_SOURCE, isa.STORE_REALS)
        )
        spilling = team.cycles(grid, moved + masks + away + back, max(working, merging + 2 * scores))
        again = team.cycles(grid, scored * (not tiling.keys_stay) + masks, max(product, scores))
        total += plan.spilled_blocks * spilling + (blocks - plan.spilled_blocks) * again
        ends += plan.spilled_blocks * team.cycles(grid, back + masks, scores)
    total = tiles * (total + _TRAFFIC_PENALTY * blocks * moved.read / team.config.bus_bytes)
    return total + ends * (team.cores > 1)  # a lone core overlaps the layers before and after
