"""Attention's tasks. Each mode has its own kernel."""

from dataclasses import dataclass, replace

from disc.compiler.assembly.barriers import Tokens
from disc.compiler.assembly.emitter import Emitter
from disc.compiler.assembly.shares import own_shares
from disc.compiler.kernels.attention import block_masks
from disc.compiler.kernels.attention.dense import AttentionLayer, FullAttention
from disc.compiler.kernels.attention.static import StaticAttention, StoredAttention
from disc.compiler.kernels.attention.thresholded import MaskedAttention, RecordingAttention
from disc.compiler.kernels.elementwise import Copying
from disc.compiler.keys import KeyPlacement, scattered
from disc.compiler.lower import Lowering, kept_sources, tasks_of
from disc.compiler.memory import Kind, Lifetime, Matrix
from disc.compiler.planning.attention import AttentionWork, best_plan, query_unit, storing_pays
from disc.compiler.planning.team import load_of
from disc.compiler.tasks import Task
from disc.compiler.tiling import AttentionTiling
from disc.config import Config
from disc.errors import UserError
from disc.isa import instructions as isa
from disc.isa.buffers import INDEX_BYTES, Geometry
from disc.isa.instructions import Traffic
from disc.numbers.formats import KEY_BLOCK, LOG_THRESHOLD_BITS, ceil_div, log_threshold
from disc.operators import SAR_MODES, Attention

_KERNELS = {
    "full": FullAttention,
    "record": RecordingAttention,
    "masked": MaskedAttention,
    "static": StaticAttention,
    **dict.fromkeys(("store", "replay"), StoredAttention),
}
_MAX_STRIDE = 2 ** isa.UNIT_FIELDS[isa.Unit.LOAD]["stride"] - 1
_TYPICAL_DENSITY = 0.5  # of ST's masks
_MOST_ENTRIES = 2 ** (isa.POSITION_BITS - 2)  # of all layers' tables, in a program


@dataclass(frozen=True, kw_only=True, eq=False)
class Attending(Task):
    """Its `groups` are the heads. Clusters share a head's queries, or whole groups of those.

    `tokens` are one group's queries.
    """

    layer: AttentionLayer

    @property
    def writes(self) -> tuple[Matrix, ...]:
        layer, stored = self.layer, self.layer.block_mask and self.layer.block_mask.stored
        recorded = (layer.spilled, layer.masks) if layer.mode == "record" else ()
        return (
            layer.result,
            *filter(None, recorded),
            *((stored.scores, stored.peaks) if stored and layer.key else ()),
        )

    def passes(self, matrix: Matrix, geometry: Geometry) -> float:
        layer, plan, count = self.layer, self.layer.plan, self.layer.heads * self.layer.group_count
        visits, tiles, _ = load_of(plan.grid, count, layer.queries, plan.held_rows, layer.group_count > 1)
        if matrix is layer.spilled:
            return 2 * tiles
        reads = plan.grid.clusters * (visits if layer.tiling.keys_stay else tiles) / count
        return reads if matrix in (layer.key, layer.value) else 1

    def least_cycles(self, geometry: Geometry) -> float:
        result = self.layer.result
        return 2 * result.rows * result.width * self.layer.keys / (geometry.lanes * geometry.width)

    def emit_shares(self, code: Emitter, cores: int) -> None:
        layer, mask = self.layer, self.layer.block_mask
        kernel, queries = _KERNELS[layer.mode](code, layer), Tokens(mask.units) if mask else self.tokens
        divided = Tokens(layer.group_count) if layer.group_count > 1 else queries
        with kernel.running(self.tokens):
            for head, (own,) in own_shares(code, cores, layer.plan.grid, self.groups, [divided]):
                if layer.group_count == 1:
                    kernel.emit(head, 0, own)
                    continue
                for group in code.each(own.origin, own.count):
                    kernel.emit(head, group, replace(queries, members=own.members))


@kept_sources.register
def _(operator: Attention, lowering: Lowering) -> tuple[str, ...]:
    """Where SAR's probabilities would cost too much traffic, the queries and keys stand for them."""
    is_storing = operator.mode(lowering.step) == "store"
    return operator.sources[:2] if is_storing and not _stores_scores(operator, lowering) else ()


@tasks_of.register
def _(operator: Attention, lowering: Lowering) -> list[Task]:
    name, step, quantised, mode = (
        operator.name,
        lowering.step,
        lowering.quantised,
        operator.mode(lowering.step),
    )
    work, tokens = _work(operator, lowering), lowering.tokens(operator)
    value, result, limit = lowering.tensors[operator.value], lowering.result(name), lowering.limit(name)
    assert limit is not None
    if operator.across_frames and work.groups * value.stride > _MAX_STRIDE:
        raise UserError(
            f"{name} attends across frames of {work.groups * value.stride:,} bytes, and a transfer can "
            f"step over {_MAX_STRIDE:,}; choose a smaller picture"
        )

    copies: list[Task] = []
    sources = [lowering.tensors[each] if mode != "replay" else None for each in operator.sources[:2]]
    if mode in ("store", "replay") and not _stores_scores(operator, lowering):
        work, kept = replace(work, mode="static", keys_kept=True), map(lowering.kept, operator.sources[:2])
        for index, (made, place) in enumerate(zip(sources, kept, strict=True)):
            if made and made != place:  # it is a view, or the set-up's
                copies.append(Copying(name=name, tokens=Tokens(made.rows), source=made, result=place))
            sources[index] = place
    if tokens.listed:
        work = replace(work, queries=ceil_div(work.queries, 2))
    config = block_masks.with_best_hash(lowering.config) if mode in SAR_MODES else lowering.config
    layer = AttentionLayer(
        config=config,
        mode=work.mode,
        plan=best_plan(lowering.team, work),
        query=sources[0],
        key=sources[1],
        value=value,
        result=result,
        heads=work.heads,
        group_count=work.groups,
        strided=operator.across_frames,
        shift=quantised.score_shifts[name],
        limit=limit,
        octaves=quantised.attention_gains.get(name, 0),
        occupied=() if work.mode in ("store", "replay") else _occupied(name, lowering, config, work.keys),
        repeated=mode == "replay",
    )
    tiling, tokens = layer.tiling, tokens if work.groups == 1 else Tokens(layer.queries)
    if mode in SAR_MODES:
        unit, stores = query_unit(tiling, work.mode), work.mode != "static"
        layer = replace(layer, block_mask=block_masks.block_mask(operator, lowering, config, unit, stores))
    elif mode != "full":
        shape = work.heads * tiling.blocks * result.rows, KEY_BLOCK
        layer = replace(
            layer, masks=lowering.matrix(name, "masks", shape, Kind.BITS, Lifetime.STATE, Traffic.MASKS)
        )
    if mode == "record":
        threshold = log_threshold(step.mask_threshold / work.keys) % 2**LOG_THRESHOLD_BITS
        shape = lowering.team.cores * layer.plan.spilled_blocks * layer.plan.held_rows, tiling.span
        spilled = lowering.matrix(name, "spilled scores", shape, Kind.REALS, traffic=Traffic.MASKS)
        layer = replace(layer, spilled=spilled if spilled.rows else None, log_threshold=threshold)
    elif mode == "masked" and not tokens.listed:
        tokens = _scattered(name, lowering, layer.queries)
    return [
        *copies,
        Attending(name=name, tokens=tokens, groups=work.heads, grid=layer.plan.grid, layer=layer),
    ]


def _work(operator: Attention, lowering: Lowering) -> AttentionWork:
    row_counts, mode = lowering.row_counts, operator.mode(lowering.step)
    keys, density = operator.key_count(row_counts), _TYPICAL_DENSITY if mode == "masked" else 1.0
    if mode in SAR_MODES:
        kept, config = (
            block_masks.kept_blocks(operator, lowering),
            block_masks.with_best_hash(lowering.config),
        )
        density = lowering.once((id(kept), keys), lambda: block_masks.density(config, kept, keys))
    head_width = lowering.quantised.encodings[operator.value].width // operator.heads
    sizes = operator.group_count(row_counts), operator.query_count(row_counts), keys, head_width
    return AttentionWork(mode, operator.heads, *sizes, density, operator.value in lowering.from_setup)


def _stores_scores(operator: Attention, lowering: Lowering) -> bool:
    work = _work(operator, lowering)
    tiling = AttentionTiling(lowering.config.geometry, work.head_width, work.keys)
    entries = work.heads * tiling.blocks * ceil_div(work.queries, query_unit(tiling, "store"))
    layers = lowering.once(
        "attentions", lambda: sum(op.maskable for op in lowering.quantised.graph.of(Attention))
    )
    # A register holds a unit's number, and multiplies it.
    fits = entries <= 2**isa.MULTIPLICAND_BITS and layers * entries <= _MOST_ENTRIES
    return fits and storing_pays(lowering.team, work)


def _occupied(name: str, lowering: Lowering, config: Config, keys: int) -> tuple[Matrix, ...]:
    def mask(count: int) -> Matrix:
        values, role = KeyPlacement(config, count, keys).occupied, f"{config.hash} places of {count} keys"
        return lowering.constant(name, role, (1, KEY_BLOCK), Kind.BITS, values, Traffic.MASKS)

    return tuple(map(mask, dict.fromkeys((min(keys, KEY_BLOCK), keys % KEY_BLOCK or KEY_BLOCK))))


def _scattered(name: str, lowering: Lowering, queries: int) -> Tokens:
    """Neighbouring queries have like masks, so in one tile they would load the same lanes."""
    if queries <= 2 * KEY_BLOCK:  # the barriers that a list takes would cost more than it saves
        return Tokens(queries)
    shape, traffic = (queries, INDEX_BYTES), Traffic.MASKS
    order = lowering.constant(
        name, "order", shape, Kind.BYTES, lambda: scattered(queries).astype("<u4"), traffic
    )
    return Tokens(queries, order)
