"""Sparse attention reuse: static masks from a profile, and probabilities that serve several steps."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from disc.methods.recipe import PERIOD, Recipe, Setting, Values, phase
from disc.operators import Attention, Graph, Step

THRESHOLD = Setting("sar.threshold", least=0)

DEFAULT_THRESHOLD = 0.3
DEFAULT_PERIOD = 2

Profile = Mapping[str, NDArray[np.floating]]
"""For each self-attention, the mean probability in each square of `Attention.blocks`, times the keys."""


def step(values: Values, index: int, count: int) -> Step:
    match phase(values.get(PERIOD.key, DEFAULT_PERIOD), index, count):
        case "alone":
            return Step(attention="static")
        case "dense":
            return Step(attention="store")
        case "sparse":
            return Step(attention="replay")


def with_masks(values: Values, graph: Graph, profile: Profile) -> Graph:
    def kept(means: NDArray[np.floating]) -> NDArray[np.bool_]:
        threshold = np.float64(values.get(THRESHOLD.key, DEFAULT_THRESHOLD))
        return means >= np.minimum(means.max(-1, keepdims=True), threshold)

    body = (
        replace(op, blocks=kept(profile[op.name])) if isinstance(op, Attention) and op.maskable else op
        for op in graph.body
    )
    return replace(graph, body=tuple(body))


RECIPE = Recipe((PERIOD, THRESHOLD), step)
