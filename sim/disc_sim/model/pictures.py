"""A whole picture's modelled figures, from sparsity that is stated and not run."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from disc.config import Config
from disc.device import DeviceOptions
from disc.methods.forecasting import running, term_counts
from disc.numbers.differences import PAPER_MEAN_WIDTH
from disc.numbers.formats import MASK_BLOCK
from disc.operators import PATCHES, SAR_MODES, Attention, Graph, Step, unneeded, work
from disc.operators.backend import Pass, in_groups
from disc.pipeline.drawing.tally import Tally
from disc_sim.model.branch import BranchModel, branch_model, in_one_job, would_pair
from disc_sim.model.sparsity import Sparsity
from disc_sim.model.stand_in import zeros


@dataclass(frozen=True)
class Workload:
    graph: Graph
    tokens: int
    branches: Sequence[Mapping[str, Sized]]
    """The inputs of each, of which only the lengths matter."""
    plan: Sequence[Step]


def stated(
    workload: Workload,
    tokens_reused: float = 0,
    attention_sparsity: float = 0,
    mean_width: float = PAPER_MEAN_WIDTH,
) -> tuple[Workload, list[Sparsity]]:
    """The arguments of `tally` if every sparse step has these shares. SAR gets a random mask."""
    tokens = workload.tokens
    if any(step.attention in SAR_MODES for step in workload.plan):
        row_counts = work.row_counts(workload.graph, tokens, workload.branches[0])
        drawn = cache(lambda shape: _random_block_mask(shape, 1 - attention_sparsity))
        body = (
            replace(op, blocks=drawn(op.block_shape(row_counts)))
            if isinstance(op, Attention) and op.maskable
            else op
            for op in workload.graph.body
        )
        workload = replace(workload, graph=replace(workload.graph, body=tuple(body)))
    computed = round(tokens * (1 - tokens_reused))
    return workload, [
        Sparsity(
            computed if step.tokens == "reuse" else tokens,
            1 - attention_sparsity if step.attention == "masked" else 1.0,
            mean_width,
        )
        for step in workload.plan
    ]


def tally(
    workload: Workload,
    sparsities: Sequence[Sparsity],
    config: Config,
    memory: DeviceOptions | None = None,
) -> Tally:
    """What a run on `rtl` would count, given each step's sparsity. It is the same in all branches."""
    total, static_pairs = Tally(), _static_pairs(workload)
    graph, tokens, plan = workload.graph, workload.tokens, workload.plan
    steps, terms = running(plan), term_counts(plan)
    pairs = partial(would_pair, graph, config, tokens, workload.branches[0], memory)
    for group in in_groups(len(workload.branches), pairs):
        models = [
            branch_model(
                graph, config, tokens, workload.branches[each], steps, memory, paired=len(group) == 2
            )
            for each in group
        ]
        for index, (step, sparsity) in enumerate(zip(plan, sparsities, strict=True)):
            for model in models:
                total.add_forecast(model.work, step, terms[index] * tokens * graph.inputs[PATCHES], index)
            if step.forecast:
                continue
            passes = [
                model.timed(step, _pass(model, graph, step, sparsity, static_pairs), index == 0, sparsity)
                for model in models
            ]
            for model, done in zip(models, in_one_job(passes, config), strict=True):
                total.add(model.work, tokens, step, done, index)
    return total


def _pass(model: BranchModel, graph: Graph, step: Step, sparsity: Sparsity, static_pairs: int) -> Pass:
    pairs = static_pairs if step.attention in SAR_MODES else 0
    if step.attention == "masked":
        pairs = round(sparsity.pairs_kept * model.work.maskable_pairs(sparsity.tokens_computed))
    running = model.differential - unneeded(graph, step)
    widths = {op.name: sparsity.mean_width for op in graph.body if op.name in running}
    return Pass(zeros(0, 0), sparsity.tokens_computed, pairs, widths=widths)


def _static_pairs(workload: Workload) -> int:
    row_counts, total = work.row_counts(workload.graph, workload.tokens, workload.branches[0]), 0
    for op in workload.graph.of(Attention):
        if op.blocks is not None:
            sizes = op.query_count(row_counts), op.key_count(row_counts)
            queries, keys = (np.bincount(np.arange(size) // MASK_BLOCK) for size in sizes)
            kept = op.block_mask(row_counts).sum(0, dtype=np.int16)
            total += op.group_count(row_counts) * int(queries @ kept @ keys)
    return total


def _random_block_mask(shape: tuple[int, int, int], share: float) -> NDArray[np.bool_]:
    """The diagonal, and enough of the other blocks to make up `share`."""
    side = shape[-1]
    others = max(share * side - 1, 0) / max(side - 1, 1)
    return (np.random.default_rng(0).random(shape, np.float32) < others) | np.eye(*shape[1:], dtype=bool)
