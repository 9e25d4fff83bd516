"""The modelled counters of one guidance branch's passes."""

import hashlib
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence, Sized
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from disc.compiler import compile_graph, pairing_pays
from disc.compiler.kernels.reuse import Selecting
from disc.config import Config
from disc.device import DeviceOptions
from disc.errors import UserError
from disc.host.garbage import uncollected
from disc.isa.registers import side_by_side
from disc.operators import Attention, Graph, Step, work
from disc.operators.backend import Pass
from disc.operators.profile import Profile
from disc_sim.model.attribution import spread
from disc_sim.model.code import Code, Repeats
from disc_sim.model.contents import Contents
from disc_sim.model.cores import CoreRun, group_counters, totals
from disc_sim.model.pricing import Pricing
from disc_sim.model.queues import Queues
from disc_sim.model.sequencer import Job
from disc_sim.model.sparsity import Sparsity
from disc_sim.model.stand_in import without_values

_TOKEN_INTERVALS = 16
_SHARES = [eighths / 8 for eighths in range(9)]
_WIDTHS = list(range(15))
_CACHED_MODELS = 64
_models: OrderedDict[Hashable, "BranchModel"] = OrderedDict()


class _Run(NamedTuple):
    counters: dict[str, int]
    profile: Profile


class BranchModel:
    """Takes what `RtlBackend` and its `open` take, but reads only shapes and SAR's masks.

    Counters have the names of `disc.isa.registers.COUNTERS` and of `EVENTS`; `saturations` is always 0.
    If `paired`, the branch has half of the cores.
    """

    def __init__(
        self,
        graph: Graph,
        config: Config,
        tokens: int,
        inputs: Mapping[str, Sized],
        steps: Collection[Step],
        memory: DeviceOptions | None = None,
        extrapolating: bool = True,
        paired: bool = False,
    ) -> None:
        self._config = config.while_paired if paired else config
        self._memory, self._extrapolating = memory or DeviceOptions(), extrapolating
        for option in ("stall_seed", "waveform", "timeline"):
            if getattr(self._memory, option) is not None:
                raise UserError(f"the cycle model has no {option}; leave it out, or use the rtl backend")
        self.tokens, self.work = tokens, work.Work(graph, tokens, inputs)
        kinds = {_outline(step): step for step in steps}
        row_counts = work.row_counts(graph, tokens, inputs)
        compiled = compile_graph(
            without_values(graph), config, row_counts, kinds.values(), paired=paired, dram=self._memory.memory
        )
        self._cores, self._contents = compiled.cores, Contents(compiled)
        self.differential = set(compiled.last_inputs())
        """The layers that the compiler runs on differences."""
        code = {
            job: Code(program, compiled.places[job], config.geometry, compiled.cores)
            for job, program in compiled.code.items()
        }
        self._code = {kind: code[step] for kind, step in kinds.items()}
        masks = [op.blocks for op in graph.of(Attention) if op.blocks is not None]
        self._masks_alike = len(set(map(id, masks))) == len({each.shape for each in masks})
        self._selectable = next((task.source.rows for task in compiled.tasks(Selecting)), tokens)
        self._known: dict[Hashable, _Run] = {}
        self._setup = (
            None if compiled.setup is None else self._run(code[None], Sparsity(tokens), is_setup=True)
        )

    def counters(self, step: Step, sparsity: Sparsity) -> dict[str, int]:
        """Of one pass, by running its program. Results without real masks or slices are kept."""
        return self._pass(step, sparsity).counters

    def _pass(self, step: Step, sparsity: Sparsity) -> _Run:
        kind = _outline(step)
        if sparsity.masks or sparsity.slices:
            return self._run(self._code[kind], sparsity)
        key = kind, sparsity.tokens_computed, sparsity.pairs_kept, sparsity.mean_width
        if key not in self._known:
            self._known[key] = self._run(self._code[kind], sparsity)
        return self._known[key]

    def sparsity_of(self, step: Step, done: Pass) -> Sparsity:
        """The shares in a pass of any backend."""
        pairs = self.work.maskable_pairs(done.tokens_computed)
        macs = self.work.differential(self._as_compiled(done))
        bits = sum(count * done.widths[name] for name, count in macs.items())
        return Sparsity(
            done.tokens_computed,
            done.pairs_kept / pairs if step.attention == "masked" and pairs else 1.0,
            bits / sum(macs.values()) if bits else 0.0,
        )

    def timed(self, step: Step, done: Pass, first: bool = False, sparsity: Sparsity | None = None) -> Pass:
        """A pass of `float` or `golden` as `rtl` would report it. The `first` includes the set-up.

        Without `sparsity`, the counters are interpolated among kept results, which is fast once those exist.
        """
        nodes = [(sparsity, 1)] if sparsity else self._around(self.sparsity_of(step, done))
        runs = [(self._pass(step, node), weight) for node, weight in nodes]
        runs += [(self._setup, 1)] if first and self._setup else []
        counters = {
            name: round(sum(run.counters[name] * weight for run, weight in runs))
            for name in runs[0][0].counters
        }
        profiles = {run.profile: weight for run, weight in runs}
        return replace(self._as_compiled(done), counters=counters, profiles=profiles)

    def _as_compiled(self, done: Pass) -> Pass:
        return replace(
            done, widths={name: bits for name, bits in done.widths.items() if name in self.differential}
        )

    def _around(self, sparsity: Sparsity) -> Iterator[tuple[Sparsity, float]]:
        """The nodes to interpolate among, with their weights."""
        # The first token brings all the weights, so 0 and 1 are both nodes.
        tokens = sorted({1, *(self.tokens * at // _TOKEN_INTERVALS for at in range(_TOKEN_INTERVALS + 1))})
        for corner in product(
            _neighbours(tokens, sparsity.tokens_computed),
            _neighbours(_SHARES, sparsity.pairs_kept),
            _neighbours(_WIDTHS, sparsity.mean_width),
        ):
            (computed, kept, width), weights = zip(*corner, strict=True)
            yield Sparsity(int(computed), kept, width), prod(weights)

    @uncollected()
    def _run(self, code: Code, sparsity: Sparsity, is_setup: bool = False) -> _Run:
        reused = min(self.tokens - sparsity.tokens_computed, self._selectable)
        selected = Fraction(self._selectable - reused, self._selectable)
        pricing = Pricing(self._config, self._memory, self._contents, selected, sparsity)
        blocks_alike = (
            self._extrapolating and self._masks_alike and not sparsity.masks and not sparsity.slices
        )
        measured: dict[Repeats, int] = {}

        def run_core(rank: int, queues: Queues, skips_iterations: bool) -> CoreRun:
            job = Job(
                code,
                pricing.for_a_core(rank, skips_iterations),
                self._config,
                queues,
                rank,
                self._extrapolating and skips_iterations,
            )
            return job.run(blocks_alike, measured)

        by_layer, moved = group_counters(run_core, code.working, self._config, self._memory, is_setup)
        return _Run(
            totals(by_layer, self._cores, self._config), spread(code.layers, by_layer, moved, measured)
        )


def would_pair(
    graph: Graph, config: Config, tokens: int, inputs: Mapping[str, Sized], memory: DeviceOptions | None
) -> bool:
    """As `RtlBackend.pairs`."""
    dram = (memory or DeviceOptions()).memory
    return config.can_pair and pairing_pays(without_values(graph), config, tokens, inputs, dram)


def in_one_job(passes: Sequence[Pass], config: Config) -> list[Pass]:
    """The modelled passes of a group, with the counters that they would have side by side."""
    shared = side_by_side([done.counters for done in passes], config.cores)
    return [replace(done, counters=counters) for done, counters in zip(passes, shared, strict=True)]


def branch_model(
    graph: Graph,
    config: Config,
    tokens: int,
    inputs: Mapping[str, Sized],
    steps: Collection[Step],
    memory: DeviceOptions | None = None,
    paired: bool = False,
) -> BranchModel:
    """A `BranchModel`, shared with earlier calls that differ only in thresholds and tensors' values."""
    rows = tuple((name, len(each)) for name, each in inputs.items())
    key = (
        _outline(graph),
        config,
        tokens,
        rows,
        frozenset(map(_outline, set(steps))),
        memory or DeviceOptions(),
        paired,
    )
    if key not in _models:
        _models[key] = BranchModel(graph, config, tokens, inputs, steps, memory, paired=paired)
        if len(_models) > _CACHED_MODELS:
            _models.popitem(last=False)
    _models.move_to_end(key)
    return _models[key]


def _outline(value: object) -> Hashable:
    """A graph or a step without the reals in it, which change no program's time unless they are 0."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype == np.bool_ and hashlib.sha256(np.packbits(value).tobytes()).digest()
    if is_dataclass(value):
        return type(value), *(_outline(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, dict):
        return _outline(tuple(value.items()))
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    return bool(value) if isinstance(value, float) else value


def _neighbours(nodes: list[int] | list[float], value: float) -> list[tuple[float, float]]:
    """The one or two nodes around a value, and their weights."""
    index = bisect_right(nodes, value) - 1
    if nodes[index] == value or index + 1 == len(nodes):
        return [(nodes[index], 1.0)]
    share = (value - nodes[index]) / (nodes[index + 1] - nodes[index])
    return [(nodes[index], 1 - share), (nodes[index + 1], share)]
