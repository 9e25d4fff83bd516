"""Which layer and tensor each instruction of a program belongs to."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disc.compiler.emit import Program
from disc.device import InstructionCounts
from disc.isa.instructions import Traffic
from disc.numbers.formats import Integers
from disc.operators.profile import INSTRUCTIONS, Profile


class Layers:
    """A layer for each of the program's phases. It keeps only names, and so none of the weights."""

    def __init__(self, program: Program) -> None:
        tasks = [phase.task for phase in program.schedule.phases]
        self._names = [task.name for task in tasks]
        self._hosts = {name: task.name for task in tasks for name in task.fused}
        self._starts = np.array(program.starts[:-1])
        self._tensors = {position: str(region) for position, region in program.transfers.items()}

    def __len__(self) -> int:
        return len(self._names)

    def at(self, positions: ArrayLike) -> Integers:
        """`halt` counts for the last layer."""
        return np.searchsorted(self._starts, np.asarray(positions), side="right") - 1

    def summed(self, positions: ArrayLike, amounts: ArrayLike) -> NDArray[np.float64]:
        return np.bincount(self.at(positions), np.asarray(amounts), len(self)).astype(float)

    def profile(self, counters: Mapping[str, NDArray[np.float64]], moved: Mapping[int, float]) -> Profile:
        """`moved` has the bytes of each load and store, by position. The bus's other bytes are fetches."""
        on_bus = counters["read_bytes"] + counters["written_bytes"]
        return self._profile(counters, moved, on_bus - self.summed(list(moved), list(moved.values())))

    def counted(self, counts: InstructionCounts, cores: NDArray[np.intp]) -> Profile:
        """What those cores did in a job of this program."""
        own = np.isin(counts.cores, cores)
        positions, amounts = counts.positions[own], {name: each[own] for name, each in counts.amounts.items()}
        counters = {name: self.summed(positions, each) for name, each in amounts.items()}
        sizes = np.bincount(positions, np.sum([amounts[f"{kind.name.lower()}_bytes"] for kind in Traffic], 0))
        moved = {position: sizes[position] for position in np.flatnonzero(sizes).tolist()}
        return self._profile(counters, moved, counters.pop("fetched_bytes"))

    def _profile(
        self,
        counters: Mapping[str, NDArray[np.float64]],
        moved: Mapping[int, float],
        fetched: NDArray[np.float64],
    ) -> Profile:
        traffic: dict[tuple[int, str], float] = defaultdict(float)
        for layer, (position, size) in zip(self.at(list(moved)).tolist(), moved.items(), strict=True):
            traffic[layer, self._tensors[position]] += size
        traffic.update(
            {(layer, INSTRUCTIONS): float(size) for layer, size in enumerate(fetched) if size >= 1}
        )
        return Profile(self._names, self._hosts, counters, traffic)
