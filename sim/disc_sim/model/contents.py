"""What lies at an address of a compiled graph's memory."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from disc.compiler import Compiled
from disc.compiler.memory import Kind, Matrix
from disc.isa.buffers import INSTRUCTION_BYTES
from disc.numbers.formats import Integers
from disc_sim.model.loops import LEAST_SKIPPED

_T = TypeVar("_T")
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class _ByAddress(Generic[_T]):
    def __init__(self, entries: Iterable[tuple[Matrix | None, _T]]) -> None:
        self._entries = sorted(((at, each) for at, each in entries if at), key=lambda entry: entry[0].address)
        self._starts = [matrix.address for matrix, _ in self._entries]

    def find(self, address: int) -> _T | None:
        if index := bisect_right(self._starts, address):
            matrix, found = self._entries[index - 1]
            return found if address < matrix.address + matrix.size else None
        return None


class Contents:
    def __init__(self, compiled: Compiled) -> None:
        layout = compiled.layout
        spaces = layout.attention.items()
        self._constants = _ByAddress((each[0], each) for each in layout.memory.constants)
        self._squares = _ByAddress(
            (space.squares and space.squares.masks, space.squares) for _, space in spaces
        )
        self._layers = _ByAddress(
            [(space.masks, name) for name, space in spaces]
            + [(carried.operands, name) for name, carried in layout.carried.items()]
        )

    def program(self, address: int) -> NDArray[np.uint8]:
        matrix, values = self._constant(address)
        return matrix.encode(values).reshape(-1, INSTRUCTION_BYTES)

    def mask(self, address: int) -> bytes:
        """A row of a constant that `load_keys` reads."""
        matrix, values = self._constant(address)
        if matrix.kind is Kind.BITS:
            values = matrix.encode(values)
        return values.reshape(matrix.rows, -1)[(address - matrix.address) // matrix.stride].tobytes()

    def constant_start(self, address: int) -> int | None:
        found = self._constants.find(address)
        return found[0].address if found else None

    def indices(self, address: int) -> Integers:
        """All those of a constant list."""
        matrix, values = self._constant(address)
        return matrix.encode(values).view("<u4").astype(np.int64)

    def layer(self, address: int) -> str | None:
        """The one whose recorded masks or earlier operands lie there."""
        return self._layers.find(address)

    def stand_in(self, address: int) -> tuple[int, int]:
        """For a tile's static mask, the address of one from anywhere in its loop, and the tiles between them.

        Only the first tiles of a long loop are timed, and those are no fair sample of a mask with structure.
        """
        squares = self._squares.find(address)
        if squares is None or squares.tiles < 2 * LEAST_SKIPPED:
            return address, 0
        number = (address - squares.masks.address) // squares.masks.stride
        displacement = int(number * _GOLDEN_RATIO % 1 * squares.tiles) - number % squares.tiles
        return address + displacement * squares.masks.stride, displacement

    def _constant(self, address: int) -> tuple[Matrix, np.ndarray]:
        found = self._constants.find(address)
        assert found, f"no constant lies at {address:#x}"
        return found
