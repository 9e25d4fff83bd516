"""A compiled program, decoded as far as the model reaches into it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disc.isa import instructions as isa
from disc.isa.buffers import INSTRUCTION_BYTES, Buffer, Geometry
from disc.isa.instructions import Instruction, Unit

UNITS = list(Unit)
LOAD, ARRAY, VECTOR, STORE = map(UNITS.index, (Unit.LOAD, Unit.ARRAY, Unit.VECTOR, Unit.STORE))
BUFFERS = list(Buffer)

_PROBE = 64  # instructions by which a repeat is first recognised


@dataclass(frozen=True, eq=False, slots=True)
class Command:
    """An instruction for one of the queues. Units and buffers are given by number."""

    definition: Instruction
    unit: int
    fields: dict[str, int]
    reads: tuple[tuple[int, int], ...]
    """Each buffer, and the age of its part."""
    writes: tuple[tuple[int, int], ...]
    """Each buffer, and 1 if it takes the next part."""
    fence: bool
    costs: dict[Any, Any] = field(default_factory=dict)
    """Those met so far that do not depend on the data."""


Decoded = tuple[Instruction, int, int, int, int, int, Command | None]
"""The definition, the five SCALAR_FIELDS, and the command of a queued instruction."""


@dataclass(frozen=True)
class Repeats:
    """`count` copies of `length` instructions, from `start`: the transformer's blocks."""

    start: int
    length: int
    count: int


class Code(dict[int, Decoded]):
    """The instructions by their position."""

    def __init__(self, words: NDArray[np.uint8], geometry: Geometry) -> None:
        self._words, self._geometry = words.reshape(-1, INSTRUCTION_BYTES), geometry
        self._commands: dict[int, Decoded] = {}

    def word(self, position: int) -> int:
        return int.from_bytes(self._words[position].tobytes(), "little")

    def __missing__(self, position: int) -> Decoded:
        word = self.word(position)
        if word not in self._commands:
            self._commands[word] = self._decode(word)
        self[position] = self._commands[word]
        return self[position]

    def repeats(self) -> Repeats | None:
        """The run of equal opcodes that covers most of the program, from a place outside all branches."""
        opcodes = self._words[:, 0] & 2**isa.OPCODE_BITS - 1
        opcodes = opcodes[: np.argmax(opcodes == isa.HALT.opcode)]
        text, middle = opcodes.tobytes(), len(opcodes) // 2
        found = middle
        while (found := text.find(text[middle : middle + _PROBE], found + 1)) > 0:
            length = found - middle
            breaks = np.flatnonzero(opcodes[:-length] != opcodes[length:])
            start = int(breaks[breaks < middle].max(initial=-1)) + 1
            stop = int(breaks[breaks >= middle].min(initial=len(opcodes) - length)) + length
            if stop - start > max(middle, 2 * length):
                start = self._outside_branches(
                    start, np.flatnonzero(opcodes[: start + 2 * length] == isa.BRANCH.opcode)
                )
                return Repeats(start, length, (stop - start) // length)
        return None

    def _outside_branches(self, position: int, branches: NDArray[np.int64]) -> int:
        for low, high in sorted(sorted((at, self[at][5])) for at in branches.tolist()):
            if low <= position <= high:
                position = high + 1
        return position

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
        return definition, fields["rows"], fields["address"], 0, 0, 0, command
