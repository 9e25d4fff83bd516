"""The counters about time, from when the units were busy. Twin: `disc_hw.control.monitor.Monitor`."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from disc.numbers.formats import Integers

Stretch = tuple[float, float, float]
"""A first cycle, an end, and the number of such stretches that it stands for."""


@dataclass
class Intervals:
    """Each list has the rising and falling edges of a signal, in turn."""

    array: list[float] = field(default_factory=list)
    vector: list[float] = field(default_factory=list)
    loading: list[float] = field(default_factory=list)
    storing: list[float] = field(default_factory=list)
    awaiting_load: list[float] = field(default_factory=list)
    awaiting_vector: list[float] = field(default_factory=list)
    shared: list[float] = field(default_factory=list)
    """Cycles of products that two overlapping commands have both counted."""


def weights_at(times: NDArray[np.float64], stretches: list[Stretch]) -> NDArray[np.float64]:
    """How many such cycles each of the `times` stands for. They are in order."""
    weights = np.ones(len(times))
    for first, last, count in stretches:
        weights[slice(*np.searchsorted(times, (first, last)))] *= count
    return weights


class Demand(NamedTuple):
    """Of each transfer: its phase, its layer, and the cycles that it takes of each shared resource."""

    phases: Integers
    layers: Integers
    cycles: NDArray[np.float64]

    def by_phase(self, count: int, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """By each of so many phases and by resource, if each layer's transfers count so many times."""
        amounts = self.cycles * weights[self.layers]
        return np.stack([np.bincount(self.phases, each, count) for each in amounts], 1).astype(float)


def by_phase(
    releases: list[float], end: float, stretches: list[Stretch], transfers: list[tuple[float, ...]]
) -> tuple[NDArray[np.float64], Demand]:
    """The cycles from each release to the next, and what `Queues.transfers` ask for in them."""
    bounds = np.unique(np.concatenate([[0, end], releases, *(each[:2] for each in stretches)]))
    cycles = np.diff(bounds) * weights_at(bounds[:-1], stretches)
    cycles = np.bincount(np.searchsorted(releases, bounds[:-1], side="right"), cycles, len(releases) + 1)
    times, layers, *amounts = np.array(sorted(transfers)).T
    phases = np.searchsorted(releases, times, side="right")
    return cycles.astype(float), Demand(phases, layers.astype(int), amounts * weights_at(times, stretches))


def time_counters(
    intervals: Intervals,
    stretches: list[Stretch],
    end: float,
    array_ends: NDArray[np.float64],
    ends: NDArray[np.float64],
) -> dict[str, NDArray[np.float64]]:
    """By layer, given when each has ended in the array and in all units.

    All but `control_waits`, which is what the products and the other waits leave.
    """
    edges = {name: np.minimum(each, end) for name, each in vars(intervals).items()}
    bounds = np.unique(
        np.concatenate([[0, end], ends, array_ends, *edges.values(), *(each[:2] for each in stretches)])
    )
    cycles = np.diff(bounds) * weights_at(bounds[:-1], stretches)

    def high(name: str) -> NDArray[np.bool_]:
        return np.searchsorted(edges[name], bounds[:-1], side="right") % 2 == 1

    array, vector, loading = high("array"), high("vector"), high("loading")
    starved = high("awaiting_load") & loading & ~high("awaiting_vector")
    in_array, oldest = (np.searchsorted(each[:-1], bounds[:-1], side="right") for each in (array_ends, ends))
    layers = np.where(array, in_array, oldest)
    conditions = {
        "cycles": True,
        "array_cycles": array,
        "vector_cycles": vector,
        "shared": high("shared"),
        "memory_waits": ~array & (starved | ~vector & (loading | high("storing"))),
        "vector_waits": ~array & ~starved & vector,
    }
    return {
        name: np.bincount(layers, cycles * at, len(ends)).astype(float) for name, at in conditions.items()
    }
