"""The warnings that a method which skips work loses cycles."""

from collections.abc import Sequence

from disc.config import Config
from disc.device import DeviceOptions
from disc.families import Condition
from disc.host.notices import warn
from disc.operators import Graph, Linear, Step
from disc.pipeline.drawing.pictures import Picture
from disc.pipeline.drawing.tally import Tally
from disc_sim.model import pictures
from disc_sim.model.pictures import Workload

_TOLERANCE = 1.02
_USUAL = {"tokens_reused": 0.5, "attention_sparsity": 0.6}
"""About what DiSC's paper finds. The mean width is DSTAR's."""


def workload_of(picture: Picture, conditions: Sequence[Condition]) -> Workload:
    denoiser = picture.model.denoiser
    branches = [denoiser.inputs(condition, *picture.size) for condition in conditions]
    return Workload(picture.graph, denoiser.tokens(*picture.size), branches, picture.plan)


def warn_if_slower(
    method: str,
    tally: Tally,
    workload: Workload,
    dense: Graph,
    config: Config,
    memory: DeviceOptions,
    how: str = "",
) -> None:
    """`tally` is of the method's `workload`, and `dense` is the graph before the method changed it."""
    cycles = tally.counters["cycles"]
    if not _skips(workload) or cycles <= _TOLERANCE * tally.macs_dense / config.multipliers:
        return  # no dense run is that fast, so none need be modelled
    plain = Workload(dense, workload.tokens, workload.branches, [Step()] * len(workload.plan))
    theirs = pictures.tally(*pictures.stated(plain), config, memory).counters["cycles"]
    if cycles > _TOLERANCE * theirs:
        short = any(op.short_sums for op in workload.graph.of(Linear))
        cure = "with --set fmdq.state=exact, layers that lose can fall back, and " * short
        warn(
            f"{how}method {method} takes {cycles / theirs - 1:.0%} more cycles than dense is modelled to "
            f"take on this configuration and memory; {cure}`disc estimate --profile` shows where"
        )


def warn_if_likely_slower(
    picture: Picture, conditions: Sequence[Condition], config: Config, memory: DeviceOptions
) -> None:
    """Before any run, when only SAR's masks are known."""
    if _skips(workload := workload_of(picture, conditions)):
        sparsities = pictures.stated(workload, **_USUAL)[1]
        tally, dense = pictures.tally(workload, sparsities, config, memory), picture.model.denoiser.graph
        how = "at the papers' sparsity, "
        warn_if_slower(picture.request.method.name, tally, workload, dense, config, memory, how)


def _skips(workload: Workload) -> bool:
    return bool(workload.graph.coarse) or any(step != Step() for step in workload.plan)
