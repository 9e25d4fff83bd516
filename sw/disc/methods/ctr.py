"""Cached Token Reuse: a sparse step computes only the tokens whose latent moved."""

from disc.methods.recipe import DEFAULT_PERIOD, PERIOD, Recipe, Setting, Values, phase
from disc.operators import Step

THRESHOLD = Setting("ctr.threshold", least=0)

DEFAULT_TRAVEL = 2.0
"""The default threshold is this over the step count: a latent's journey is shared among the steps."""


def step(values: Values, index: int, count: int) -> Step:
    match phase(values.get(PERIOD.key, DEFAULT_PERIOD), index, count):
        case "alone":
            return Step()
        case "dense":
            return Step(tokens="renew")
        case "sparse":
            return Step(tokens="reuse", token_threshold=values.get(THRESHOLD.key, DEFAULT_TRAVEL / count))


RECIPE = Recipe((PERIOD, THRESHOLD), step)
