"""A picture's figures from a trace.

Its summary has every step's shares of tokens, pairs and bits. The captured blocks show what real masks
and differences cost beyond random ones of their own shares, and that is added.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from disc.config import Config
from disc.device import DeviceOptions
from disc.errors import UserError
from disc.golden.backend import GoldenBackend
from disc.host.notices import warn
from disc.methods.forecasting import running, running_steps
from disc.numbers.formats import Floats
from disc.operators import PATCHES, Attention, Graph, Linear, Operator, Step, work
from disc.operators.backend import Backend, Branch, Observer, Pass
from disc.pipeline.drawing.tally import Tally
from disc.quantisation import quantise
from disc.traces.format import Block, Shares, Trace
from disc.traces.replay import replay
from disc_sim.model.branch import branch_model, would_pair
from disc_sim.model.pictures import Workload, tally
from disc_sim.model.sparsity import Sparsity
from disc_sim.model.stand_in import zeros
from disc_sim.model.watching import watch

_TRUSTED = 0.04
_CAUSES = ("useful", "padding", "imbalance", "memory_waits", "vector_waits", "control_waits")
_Twins = Mapping[str, tuple[int, Operator]]


@dataclass(frozen=True)
class _Sample:
    done: Pass
    seen: Sparsity
    reused: int


def traced(workload: Workload, trace: Trace, config: Config, memory: DeviceOptions) -> Tally:
    """The workload has the trace's method, size and steps."""
    for block in trace.blocks:
        _check_shapes(workload, block)
    twins = _twins(workload, trace)
    workload = _as_captured(workload, trace, twins)
    opening = workload.tokens, workload.branches[0], running(trace.plan)
    paired = len(workload.branches) > 1 and would_pair(workload.graph, config, *opening[:2], memory)
    model = branch_model(workload.graph, config, *opening, memory, paired=paired)

    def drawn(step: Step, shares: Shares) -> Sparsity:
        done = Pass(zeros(0, 0), shares.tokens_computed, 0, widths=shares.widths)
        kept = shares.pairs_kept if step.attention == "masked" else 1.0
        return replace(model.sparsity_of(step, done), pairs_kept=kept)

    sampled = _sampled(workload, trace, twins, model.differential)
    known = trace.summary.steps if trace.summary else ()
    alike, real, whole = [], [], []
    for at, (step, (shares, seen)) in enumerate(zip(trace.plan, sampled, strict=True)):
        alike.append(drawn(step, shares))
        real.append(replace(alike[-1], masks=seen.masks, slices=seen.slices))
        own = known[at] if at < len(known) else None
        whole.append(drawn(step, replace(own, widths=shares.widths | own.widths)) if own else alike[-1])

    total, structure = tally(workload, real, config, memory), 0.0
    if trace.summary:
        sample, total = total, tally(workload, whole, config, memory)
        structure = _correct(total, sample, tally(workload, alike, config, memory))
    _warn_of_gaps(workload, trace, bool(model.differential), structure)
    return total


def _correct(total: Tally, real: Tally, drawn: Tally) -> float:
    """Adds what `real` counts beyond `drawn`, and returns that as a share of the cycles."""
    excess = {name: real.counters[name] - drawn.counters[name] for name in total.counters}
    structure = abs(excess["cycles"]) / total.counters["cycles"]
    causes = (name for name, amount in excess.items() if amount < 0 and name in _CAUSES)
    share = min([1, *(total.counters[name] / -excess[name] for name in causes)])  # so that none is negative
    for name, amount in excess.items():
        total.counters[name] = max(total.counters[name] + int(share * amount), 0)
    for other, sign in ((real, share), (drawn, -share)):
        for profile, weight in other.profiles.items():
            total.profiles[profile] += sign * weight
    return structure


def _warn_of_gaps(workload: Workload, trace: Trace, differential: bool, structure: float) -> None:
    plan, steps = trace.plan, running_steps(trace.plan)
    varying = [
        at for at in steps if differential or plan[at].tokens == "reuse" or plan[at].attention == "masked"
    ]
    all_blocks = len(trace.blocks) >= len(workload.graph.blocks)
    complete = all_blocks and set(varying) <= set(trace.steps)
    off = f"so the cycles may be over {_TRUSTED:.0%} from the captured run's"
    if not trace.summary:
        static = any(op.blocks is not None for op in workload.graph.of(Attention))
        has_null_text = len(workload.branches) > 1 and bool(workload.branches[1])
        if (
            (not complete and (varying or static))
            or (len(workload.branches) > 1 and varying)
            or has_null_text
        ):
            warn(f"the trace is older than the summary of its run, {off}; capture it again")
    elif varying and varying[-1] >= len(trace.summary.steps):
        last = len(trace.summary.steps) - 1
        warn(f"the capture ended at step {last}, {off}; add {varying[-1]} to its --at-steps")
    elif structure > _TRUSTED and not complete:
        warn(
            f"the layout of the captured masks and differences moves the estimate by {structure:.0%}, and "
            f"others may differ, {off}; capture more --layers and --at-steps"
        )


def _as_captured(workload: Workload, trace: Trace, twins: _Twins) -> Workload:
    """With the run's steps, SAR masks and texts."""
    stored, branches = trace.summary.block_masks if trace.summary else {}, workload.branches
    if trace.summary:
        branches = [{name: range(count) for name, count in rows.items()} for rows in trace.summary.rows]

    def masked(operator: Operator) -> Operator:
        twin = twins[operator.name][1] if operator.name in twins else None
        if not isinstance(twin, Attention) or twin.blocks is None:
            return operator
        packed, keys = stored.get(operator.name), twin.blocks.shape[-1]
        blocks = twin.blocks if packed is None else np.unpackbits(packed, -1, count=keys).view(bool)
        return replace(operator, blocks=blocks)

    graph = replace(workload.graph, body=tuple(map(masked, workload.graph.body)))
    return replace(workload, graph=graph, branches=branches, plan=trace.plan)


def _sampled(
    workload: Workload, trace: Trace, twins: _Twins, differential: set[str]
) -> Sequence[tuple[Shares, Sparsity]]:
    """For each step. Each layer takes the masks and slices of the nearest like block and step captured."""
    graph = workload.graph
    attentions = {name: (near, twin) for name, (near, twin) in twins.items() if isinstance(twin, Attention)}
    row_counts = work.row_counts(graph, workload.tokens, workload.branches[0])
    samples = {block.index: _replayed(block, trace) for block in trace.blocks}
    visits = samples[trace.blocks[0].index]
    layers = sorted(differential & twins.keys())

    @cache
    def sparsity(masks_at: int | None, slices_at: int | None) -> tuple[Shares, Sparsity]:
        tokens = workload.tokens - (0 if masks_at is None else visits[masks_at].reused)
        masks, slices, widths = {}, {}, {}
        if masks_at is not None:
            for name, (near, twin) in attentions.items():
                if (mask := samples[near][masks_at].seen.masks.get(twin.name)) is not None and mask.size:
                    masks[name] = mask
        if slices_at is not None:
            for name in layers:
                sample, twin = samples[twins[name][0]][slices_at], twins[name][1].name
                if twin in sample.done.widths:
                    widths[name], slices[name] = sample.done.widths[twin], sample.seen.slices[twin]
        keys = {op.name: op.key_count(row_counts) for op in graph.of(Attention)}
        kept = [np.bitwise_count(mask).sum(2).mean() / keys[name] for name, mask in masks.items()]
        shares = Shares(tokens, min(float(np.mean(kept or 1)), 1.0), widths)
        return shares, Sparsity(tokens, masks=masks, slices=slices)

    def masks_step(index: int, step: Step) -> int | None:
        if step.tokens != "reuse" and step.attention != "masked":
            return None
        if not (alike := [at for at in visits if _modes(trace.plan[at]) == _modes(step)]):
            raise UserError(
                f"the trace has no sparse step like step {index}; capture it with --at-steps {index}"
            )
        return _nearest(alike, index)

    def slices_step(index: int) -> int | None:
        if not layers:
            return None
        # The first step's differences are from zero, so it stands for no other.
        usable = [at for at in trace.steps if visits[at].reused < workload.tokens and (at or not index)]
        if not usable:
            raise UserError(
                f"the trace has no differences for step {index}; capture it with --at-steps {index}"
            )
        return _nearest(usable, index)

    return [
        sparsity(None, None) if step.forecast else sparsity(masks_step(index, step), slices_step(index))
        for index, step in enumerate(trace.plan)
    ]


def _modes(step: Step) -> tuple[str, str]:
    return step.tokens, step.attention


def _nearest(indices: Iterable[int], index: int) -> int:
    return min(indices, key=lambda each: abs(each - index))


def _twins(workload: Workload, trace: Trace) -> _Twins:
    """For each operator in a block, the nearest captured block that has one like it, and that one."""
    graph, widths = workload.graph, work.widths(workload.graph)
    own = {operator.name: operator for operator in graph.body}

    def kind(operator: Operator) -> Hashable:
        place = operator.name.replace(f".{operator.block}.", ".", 1)
        return place, widths[operator.name], isinstance(operator, Attention) and operator.across_frames

    captured: dict[Hashable, dict[int, Operator]] = {}
    for block in trace.blocks:
        for operator in (each for each in block.graph.body if each.name in own):
            captured.setdefault(kind(own[operator.name]), {})[block.index] = operator
    masked, twins = any(step.attention != "full" for step in trace.plan), {}
    for index, operators in graph.blocks.items():
        for operator in operators:
            if alike := captured.get(kind(operator)):
                twins[operator.name] = (near := _nearest(alike, index)), alike[near]
            elif masked and isinstance(operator, Attention) and operator.maskable:
                raise UserError(f"the trace has no attention like {operator.name}; capture block {index} too")
    return twins


def _check_shapes(workload: Workload, block: Block) -> None:
    def shapes(graph: Graph, tokens: int, inputs: Mapping[str, Sized]) -> dict[str, tuple[int, ...]]:
        widths, rows = work.widths(graph), work.row_counts(graph, tokens, inputs)
        return {op.name: (rows[op.name], widths[op.name], op.head_count) for op in graph.body}

    entering = block.visits[0].entering
    ours = shapes(workload.graph, workload.tokens, {**workload.branches[0], **block.inputs})
    theirs = shapes(block.graph, len(entering), block.inputs)
    layers = (op.name for op in block.graph.body if isinstance(op, Linear | Attention))
    if any(ours.get(name) != theirs[name] for name in layers):
        raise UserError(
            f"the trace's blocks ({len(entering):,} tokens of width {block.graph.inputs[PATCHES]:,}) are not "
            "this model's; give --model the one that was captured"
        )


def _replayed(block: Block, trace: Trace) -> dict[int, _Sample]:
    golden = GoldenBackend(quantise(block.graph, block.statistics))
    recorder = _Recorder(golden)
    steps = [visit.step for visit in block.visits]
    return {each.step: recorder.latest for each in replay(block, trace.plan, steps, golden, recorder)}


class _Recorder:
    """A backend with one branch, which is itself."""

    concurrent = False
    latest: _Sample

    def __init__(self, golden: Backend) -> None:
        self._golden = golden

    def open(
        self, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], observer: Observer | None = None
    ) -> Branch:
        self._branch = self._golden.open(tokens, inputs, steps, observer)
        self._seen = watch(self._branch)
        return self

    def forward(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> Pass:
        done = self._branch.forward(patches, conditioning, step)
        self.latest = _Sample(
            done, self._seen(Sparsity(done.tokens_computed)), len(patches) - done.tokens_computed
        )
        return done

    def close(self) -> None:
        self._branch.close()
