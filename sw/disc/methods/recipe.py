"""What methods are made of: settings, a schedule of steps, and a change to the graph."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from disc.errors import UserError, unknown
from disc.operators import Graph, Step

Values = Mapping[str, Any]
"""The settings that the user gave, by key."""


@dataclass(frozen=True)
class Setting:
    key: str
    least: float
    whole: bool = False
    most: float = math.inf

    def parse(self, given: object) -> float:
        """A number, or its text from a command line, checked."""
        try:
            value = float(str(given))
        except ValueError:
            value = math.nan
        if (
            not math.isfinite(value)
            or not self.least <= value <= self.most
            or (self.whole and not value.is_integer())
        ):
            kind = "a whole number" if self.whole else "a number"
            bounds = (
                f"of at least {self.least:g}"
                if self.most == math.inf
                else f"from {self.least:g} to {self.most:g}"
            )
            raise UserError(f"{self.key} must be {kind} {bounds}, not {given!r}")
        return int(value) if self.whole else value


@dataclass(frozen=True)
class Choice:
    key: str
    names: tuple[str, ...]

    def parse(self, given: object) -> str:
        if (name := str(given).strip().lower()) not in self.names:
            raise unknown(self.key, str(given), self.names)
        return name


@dataclass(frozen=True)
class Recipe:
    settings: tuple[Setting | Choice, ...] = ()
    step: Callable[[Values, int, int], Step] = lambda values, index, count: Step()
    """What pass `index` of `count` computes."""
    transform: Callable[[Values, Graph], Graph] = lambda values, graph: graph


PERIOD = Setting("period", least=1, whole=True)
DEFAULT_PERIOD = 3


def phase(period: int, index: int, count: int) -> Literal["alone", "dense", "sparse"]:
    """Every `period`-th step is dense. It is `alone` if no sparse step follows to use what it could store."""
    if index % period:
        return "sparse"
    return "dense" if period > 1 and index + 1 < count else "alone"
