"""What every backend offers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from disc.numbers.formats import Floats
from disc.operators import Step

Observer = Callable[[str, NDArray[np.floating], NDArray[np.int64]], None]
"""Called in graph order with a result's name, its values in the model's units, and their rows' tokens."""


@dataclass(frozen=True)
class Pass:
    """One forward pass: its output in the model's units, and what it took."""

    output: Floats
    tokens_computed: int
    pairs_kept: int
    """Query-key pairs computed under masks, over all blocks and heads; 0 if `full` or `record`."""
    saturations: int = 0
    counters: Mapping[str, int] = field(default_factory=dict)
    """The device's counters, by their names in `disc.isa.registers`; empty without a device."""
    widths: Mapping[str, float] = field(default_factory=dict)
    """For each layer that ran on differences, their mean width in bits, by `disc.differences`."""


class Branch(Protocol):
    """One guidance branch of one picture, with its own caches and masks."""

    def forward(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> Pass:
        """Run the graph's body, and before the first pass its set-up. Arguments are in model units."""
        ...

    def close(self) -> None: ...


class Backend(Protocol):
    concurrent: bool
    """Whether branches finish sooner on a thread each."""

    def open(
        self, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], observer: Observer | None = None
    ) -> Branch:
        """Start a branch that will take `steps`, given all inputs but the patches.

        Raises UserError if it exceeds a size limit or this machine's memory.
        """
        ...
