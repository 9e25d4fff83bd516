"""Forecasts: on the host, each step's output is a weighted sum of what a branch has seen so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from disc.numbers.formats import Floats
from disc.operators import Step


@dataclass(frozen=True, eq=False)
class Forecast:
    """Fitted weights for the steps of `plan`. The same serve every branch and channel."""

    plan: Sequence[Step]
    weights: NDArray[np.float64]
    """A row for each step: for its own latent, and then for each pass's latent and output."""
    expected_psnr: float
    """In decibels, against `float` with `dense`, as a mean over a few pictures."""


class Trials(Protocol):
    """Fits forecasts for a picture of `count` steps."""

    count: int

    def with_passes(self, passes: int) -> Forecast:
        """The best that is found with so many running steps."""
        ...

    def on_other_pictures(self, forecast: Forecast) -> Forecast:
        """With the PSNR that it reaches from noise that it was not fitted to."""
        ...


class History:
    """The latents and outputs of one branch's passes."""

    _variance: Floats

    def __init__(self) -> None:
        self._passes: list[Floats] = []

    def add(self, latent: Floats, output: Floats) -> None:
        self._passes += [latent.copy(), output[: len(latent)]]
        self._variance = output[len(latent) :]

    def terms(self, latent: Floats) -> list[Floats]:
        """What a step with this latent weighs."""
        return [latent, *self._passes]

    def output(self, latent: Floats, weights: NDArray[np.float64]) -> Floats:
        """What the sampler gets. A learned variance is the latest pass's."""
        mean = np.zeros(latent.shape)
        for weight, term in zip(weights, self.terms(latent), strict=False):
            mean += weight * term
        return np.concatenate([mean, self._variance], dtype=np.float32)


def forecasts(plan: Sequence[Step]) -> bool:
    return any(step.forecast for step in plan)


def running(plan: Sequence[Step]) -> set[Step]:
    """The kinds of step that a backend is given."""
    return {step for step in plan if not step.forecast}


def running_steps(plan: Sequence[Step]) -> list[int]:
    """Those that run the model."""
    return [index for index, step in enumerate(plan) if not step.forecast]


def term_counts(plan: Sequence[Step]) -> list[int]:
    """The terms of each step's sum, and so the host's multiply-adds for each value of a branch's latent."""
    if not forecasts(plan):
        return [0] * len(plan)
    return [1 + 2 * passes for passes in accumulate(int(not step.forecast) for step in plan)]
