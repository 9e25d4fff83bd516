"""Softmax Thresholding: a sparse step computes only the pairs that mattered at the last dense one."""

from disc.methods.recipe import DEFAULT_PERIOD, PERIOD, Recipe, Setting, Values, phase
from disc.operators import Step

THRESHOLD = Setting("st.threshold", least=0)

DEFAULT_THRESHOLD = 1.0


def step(values: Values, index: int, count: int) -> Step:
    match phase(values.get(PERIOD.key, DEFAULT_PERIOD), index, count):
        case "alone":
            return Step()
        case "dense":
            return Step(attention="record", mask_threshold=values.get(THRESHOLD.key, DEFAULT_THRESHOLD))
        case "sparse":
            return Step(attention="masked")


RECIPE = Recipe((PERIOD, THRESHOLD), step)
