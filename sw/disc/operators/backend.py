"""What every backend offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from disc.numbers.formats import Floats
from disc.operators import Step
from disc.operators.profile import Profile

HOST_BACKENDS = ("float", "golden")
BACKENDS = (*HOST_BACKENDS, "rtl")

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
    """For each layer that ran on differences, their mean width in bits, by `disc.numbers.differences`."""
    profiles: Mapping[Profile, float] = field(default_factory=dict)
    """The counters by layer: the sum of these, each times its weight."""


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


Turn = tuple[Floats, Mapping[str, Floats]]
"""A branch's patches and conditioning."""


class Group(Protocol):
    """Branches that take each step together."""

    def forward(self, turns: Sequence[Turn], step: Step) -> list[Pass]: ...

    def close(self) -> None: ...


@runtime_checkable
class Pairing(Protocol):
    """A backend whose device may give half of its cores to each of two branches."""

    def pairs(self, tokens: int, inputs: Mapping[str, Floats]) -> bool:
        """Whether it would, for branches like this one."""
        ...

    def open_group(
        self, tokens: int, inputs: Sequence[Mapping[str, Floats]], steps: set[Step], observer: Observer | None
    ) -> Group:
        """As `Backend.open`, for one branch or two. `observer` watches the first."""
        ...


@dataclass(frozen=True)
class Alone:
    """A group of one, as a `Branch`."""

    group: Group

    def forward(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> Pass:
        return self.group.forward([(patches, conditioning)], step)[0]

    def close(self) -> None:
        self.group.close()


@dataclass(frozen=True)
class Single:
    """A `Branch`, as a group of one."""

    branch: Branch

    def forward(self, turns: Sequence[Turn], step: Step) -> list[Pass]:
        return [self.branch.forward(*turns[0], step)]

    def close(self) -> None:
        self.branch.close()


def in_groups(count: int, pairs: Callable[[], bool]) -> list[range]:
    """Which of so many branches run together."""
    size = 1 + (count > 1 and pairs())
    return [range(first, min(first + size, count)) for first in range(0, count, size)]
