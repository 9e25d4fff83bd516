"""DiSC: CTR and ST together, on one schedule."""

from dataclasses import replace

from disc.methods import ctr, st
from disc.methods.schedule import PERIOD, Values
from disc.operators import Step

SETTINGS = (PERIOD, ctr.THRESHOLD, st.THRESHOLD)


def step(values: Values, index: int, count: int) -> Step:
    tokens = ctr.step(values, index, count)
    return replace(
        st.step(values, index, count), tokens=tokens.tokens, token_threshold=tokens.token_threshold
    )
