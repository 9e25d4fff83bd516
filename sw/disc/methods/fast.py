"""Our own method: a few steps run the model, on differences, and the others forecast its output."""

from dataclasses import replace
from functools import lru_cache

from disc.methods import fmdq
from disc.methods.recipe import Recipe, Setting, Values
from disc.operators import FORECAST, Forecast, Graph, Step

PASSES = Setting("fast.passes", least=1, whole=True)

DEFAULT_STEP = 0.12
FIRST_BLOCK_FINER = 4
"""Its rounding costs more than that of all the other blocks together."""


def default_passes(count: int) -> int:
    """The error depends on the gaps along the trajectory, and hardly on how many steps fill them."""
    return 8 + count // 16


@lru_cache(maxsize=16)
def running_steps(passes: int, count: int) -> frozenset[int]:
    """Even gaps, and half of one at the end, where no later pass can make up for an error."""
    passes = min(passes, count)
    gap = count / (passes - 0.5)
    return frozenset(min(round(index * gap), count - passes + index) for index in range(passes))


def step(values: Values, index: int, count: int) -> Step:
    return Step(forecast=index not in running_steps(values.get(PASSES.key, default_passes(count)), count))


def transform(values: Values, graph: Graph) -> Graph:
    graph = fmdq.differential(forecasting(graph), True, values.get(fmdq.STEP.key, DEFAULT_STEP))
    first = {
        name: step / FIRST_BLOCK_FINER for name, step in graph.coarse.items() if name.startswith("blocks.0.")
    }
    return replace(graph, coarse=graph.coarse | first)


def forecasting(graph: Graph) -> Graph:
    return replace(graph, body=(*graph.body, Forecast(name=FORECAST, source=graph.body[-1].name)))


RECIPE = Recipe((PASSES, fmdq.STEP), step, transform)
