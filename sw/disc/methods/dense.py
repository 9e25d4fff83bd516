"""Every token and every query-key pair at every step."""

from disc.methods.schedule import Values
from disc.operators import Step

SETTINGS = ()


def step(values: Values, index: int, count: int) -> Step:
    return Step()
