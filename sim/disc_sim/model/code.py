"""A compiled program, decoded as far as the model reaches into it."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from disc.compiler.emit import Program
from disc.device.layers import Layers
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import Instruction, Unit

UNITS = list(Unit)
LOAD, ARRAY, VECTOR, STORE = map(UNITS.index, (Unit.LOAD, Unit.ARRAY, Unit.VECTOR, Unit.STORE))
BUFFERS = list(Buffer)

_PERIODS = (1, 2)  # blocks, after which they may repeat: some models alternate two kinds
_QUEUED = [opcode for opcode, each in isa.INSTRUCTIONS.items() if each.unit]


@dataclass(frozen=True, eq=False, slots=True)
class Command:
    """An instruction for one of the queues. Units and buffers are given by number."""

    definition: Instruction
    unit: int
    fields: dict[str, int]
    reads: tuple[tuple[int, int], ...]
    """Each buffer, and the age of its slot."""
    writes: tuple[tuple[int, int], ...]
    """Each buffer, and 1 if it takes the next slot."""
    fence: bool
    costs: dict[Any, Any] = field(default_factory=dict)
    """Those met so far that do not depend on the data."""


Decoded = tuple[Instruction, int, int, int, int, int, Command | None]
"""The definition, the five SCALAR_FIELDS, and the command of a queued one. `held_row` takes no time."""


@dataclass(frozen=True)
class Repeats:
    """`count` copies of `length` instructions, from `start`: the transformer's blocks."""

    start: int
    length: int
    count: int


class Code(dict[int, Decoded]):
    """The instructions by their position."""

    def __init__(self, program: Program, address: int, geometry: Geometry, cores: int) -> None:
        self._words, self.address, self._geometry = program.words, address, geometry
        self.layers = Layers(program)
        phases = zip(program.schedule.phases, program.starts, strict=False)
        by_block = groupby(phases, lambda phase: phase[0].task.block)
        self.repeats = self._repeats([*(next(each)[1] for _, each in by_block), program.starts[-1]])
        self._commands: dict[int, Decoded] = {}
        counts = [phase.task.working_cores(cores).cores for phase in program.schedule.phases]
        self.working = np.arange(cores) < np.array(counts)[:, None]
        """By layer and rank, whether the compiler gave that core any work."""
        self._ends = [*program.starts[1:-1], len(self._words)]

    def layer_at(self, position: int) -> tuple[int, int]:
        """Its number, and where it ends."""
        layer = bisect_right(self._ends, position)
        return layer, self._ends[layer]

    def word(self, position: int) -> int:
        return int.from_bytes(self._words[position].tobytes(), "little")

    def __missing__(self, position: int) -> Decoded:
        word = self.word(position)
        if word not in self._commands:
            self._commands[word] = self._decode(word)
        self[position] = self._commands[word]
        return self[position]

    def _repeats(self, starts: list[int]) -> list[Repeats]:
        """The runs of blocks whose instructions differ only in their constants, which hold the addresses."""
        outlines = []
        for start, end in pairwise(starts):
            words = self._words[start:end]
            queued = np.isin(words[:, 0] % 2**isa.OPCODE_BITS, _QUEUED)
            outlines.append((words[:, 0].tobytes(), words[queued].tobytes()))
        found, first = [], 0
        while first < len(outlines):
            period, count = max(
                ((each, _copies(outlines[first:], each)) for each in _PERIODS), key=lambda run: run[1]
            )
            found.append(Repeats(starts[first], starts[first + period] - starts[first], count))
            first += period * count
        return found

    def _decode(self, word: int) -> Decoded:
        definition = isa.INSTRUCTIONS[word % 2**isa.OPCODE_BITS]
        fields = definition.decode(word)
        if definition.unit is None:
            a, b, result, factor, constant = (fields[name] for name in isa.SCALAR_FIELDS)
            return definition, a, b, result, factor, constant, None
        reads: list[tuple[int, int]] = []
        for use in definition.reads:
            if use.applies(fields):
                age = fields.get("age", 0) if use.buffer is Buffer.BANKS else 0
                ages = range(self._geometry.shape(use.buffer).parts) if use.whole else [age]
                reads += [(BUFFERS.index(use.buffer), each) for each in ages]
        writes = tuple(
            (BUFFERS.index(use.buffer), int(not use.in_place))
            for use in definition.writes
            if use.applies(fields)
        )
        unit, fence = UNITS.index(definition.unit), bool(fields.get("fence"))
        command = Command(definition, unit, fields, tuple(reads), writes, fence)
        return definition, fields["rows"], fields["address"], fields.get("sharers", 0), 0, 0, command


def _copies(items: list[Any], period: int) -> int:
    """How often the first `period` items stand in a row."""
    count = 1
    while items[count * period :][:period] == items[:period]:
        count += 1
    return count
