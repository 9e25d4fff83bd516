"""DiSC: CTR and ST together, on one schedule."""

from dataclasses import replace

from disc.methods import ctr, st
from disc.methods.recipe import PERIOD, Recipe, Values
from disc.operators import Step


def step(values: Values, index: int, count: int) -> Step:
    tokens = ctr.step(values, index, count)
    return replace(
        st.step(values, index, count), tokens=tokens.tokens, token_threshold=tokens.token_threshold
    )


RECIPE = Recipe((PERIOD, ctr.THRESHOLD, st.THRESHOLD), step)
