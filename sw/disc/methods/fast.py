"""Our own method: a few steps run the model, on differences, and fitted forecasts stand in for the others."""

import math
from dataclasses import replace
from functools import lru_cache

from disc.methods import fmdq
from disc.methods.forecasting import Forecast, Trials, running_steps
from disc.methods.recipe import Recipe, Setting, Values
from disc.operators import Graph, Step

DEFAULT_STEP = 0.08
"""It suits a PSNR near `AMPLE_PSNR`. Far above that, rounding would make most of the error."""

LEAST_PSNR, AMPLE_PSNR = 32, 38
"""Passes are added while the expected PSNR is under the first, and saved if it stays over the second."""
_CROWDING = 1.2  # the gaps widen from pass to pass, since an early error can change the layout
_GAIN = 12  # decibels, roughly, for twice the passes
_MOST_SHARE = 3 / 4  # of the steps; a model that needs more gets a warning instead


def usual_passes(count: int) -> int:
    """The error depends on the gaps along the trajectory, and little on how many steps fill them."""
    return min(6 if count < 25 else 7, count)


def _whole_reach(count: int) -> list[int]:
    usual = usual_passes(count)
    return [max(usual * 2 // 3, 1), min(usual * 3 // 2, count), count, 1]


PASSES = Setting(
    "fast.passes",
    least=1,
    whole=True,
    default=usual_passes,
    search=lambda count: (1, count),
    probes=_whole_reach,
)
STEP = replace(fmdq.STEP, default=DEFAULT_STEP, search=(0.03, 0.48))


@lru_cache(maxsize=16)
def usual_places(passes: int, count: int) -> frozenset[int]:
    """The last gap is halved, since no later pass can make up for its error."""
    passes = min(passes, count)
    places = (round(count * (index / (passes - 0.5)) ** _CROWDING) for index in range(passes))
    return frozenset(min(max(place, index), count - passes + index) for index, place in enumerate(places))


def step(values: Values, index: int, count: int) -> Step:
    """The plan for a model without weights. For any other, `choose` decides."""
    return Step(forecast=index not in usual_places(PASSES.value(values, count), count))


def choose(values: Values, trials: Trials) -> Forecast:
    """The passes that the user asked for, or else as many as their expected PSNR calls for."""
    if PASSES.key in values:
        return trials.with_passes(values[PASSES.key])
    passes, most = usual_passes(trials.count), math.floor(_MOST_SHARE * trials.count)
    forecast, too_few = trials.with_passes(passes), 0
    while (fewer := max(round(_passes_for(AMPLE_PSNR, forecast)), too_few + 1)) < passes:
        if (cheaper := trials.with_passes(fewer)).expected_psnr < AMPLE_PSNR:
            too_few = fewer
        else:
            passes, forecast = fewer, cheaper
    while forecast.expected_psnr < LEAST_PSNR and passes < most:
        passes = min(math.ceil(_passes_for(LEAST_PSNR + 1, forecast)), most)
        # Where forecasts are this hard, pictures stray, and the fit flatters itself on its own.
        forecast = trials.on_other_pictures(trials.with_passes(passes))
    return forecast


def _passes_for(psnr: float, known: Forecast) -> float:
    return len(running_steps(known.plan)) * 2 ** ((psnr - known.expected_psnr) / _GAIN)


def transform(values: Values, graph: Graph) -> Graph:
    forced = fmdq.FALLBACK.value(values) == "none"
    graph = fmdq.differential(graph, True, STEP.value(values), forced=forced)
    return replace(graph, slicing_optional=not forced)


RECIPE = Recipe((PASSES, STEP, fmdq.FALLBACK), step, transform, shares_rounding=True)
