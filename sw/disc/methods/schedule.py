"""What methods are made of: settings, and the schedule of dense and sparse steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from disc.errors import UserError

Values = Mapping[str, float]
"""The settings that the user gave, by key."""


@dataclass(frozen=True)
class Setting:
    key: str
    least: float
    whole: bool = False

    def parse(self, given: object) -> float:
        """A number, or its text from a command line, checked."""
        try:
            value = float(str(given))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or value < self.least or (self.whole and not value.is_integer()):
            kind = "a whole number" if self.whole else "a number"
            raise UserError(f"{self.key} must be {kind} of at least {self.least:g}, not {given!r}")
        return int(value) if self.whole else value


PERIOD = Setting("period", least=1, whole=True)
DEFAULT_PERIOD = 3


def phase(values: Values, index: int, count: int) -> Literal["alone", "dense", "sparse"]:
    """Every `period`-th step is dense. It is `alone` if no sparse step follows to use what it could store."""
    period = values.get(PERIOD.key, DEFAULT_PERIOD)
    if index % period:
        return "sparse"
    return "dense" if period > 1 and index + 1 < count else "alone"
