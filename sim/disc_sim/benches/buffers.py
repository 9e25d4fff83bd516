"""A buffer outside the unit under test, behind `ports.buffer_read` and `ports.buffer_write`.

    source, out = BufferModel(dut), BufferModel(dut)
    source.fill(part=1, words=to_words(codes, 16))
    source.serve_reads("source")
    out.record_writes("out")
    ...
    got = from_words(out.take(part=0), 16, vector_width)

`serve_reads` also fits `ports.block_state_read` and `ports.sums_read`.
"""

import random
from collections.abc import Iterable
from typing import Any, NamedTuple

import cocotb
import numpy as np
from cocotb.triggers import RisingEdge
from numpy.typing import ArrayLike, NDArray

from disc_sim.benches.bench import cycle


class Write(NamedTuple):
    cycle: int
    place: tuple[int, ...]
    word: int


class BufferModel:
    def __init__(self, dut: Any) -> None:
        self.words: dict[tuple[int, ...], int] = {}
        """By (part, address), or by (part, bank, pieces, address) if the port names a bank."""
        self.writes: list[Write] = []
        self._dut = dut

    @property
    def write_cycles(self) -> list[int]:
        return [write.cycle for write in self.writes]

    def fill(self, part: int, words: Iterable[int]) -> None:
        """Replace what the part holds by `words`, from address 0."""
        self.take_places(part)
        self.words.update({(part, address): int(word) for address, word in enumerate(words)})

    def take_places(self, part: int) -> dict[tuple[int, ...], int]:
        """Empty the part, and return its words by (address,) or (bank, pieces, address)."""
        return {place[1:]: self.words.pop(place) for place in sorted(self.words) if place[0] == part}

    def take(self, part: int) -> list[int]:
        """Empty the part, and return its words, which must lie at consecutive addresses from 0."""
        words = self.take_places(part)
        assert list(words) == [(address,) for address in range(len(words))], f"written: {list(words)}"
        return list(words.values())

    def serve_reads(self, name: str) -> None:
        """Answer the read port `name`. A word that was never written reads as noise."""
        cocotb.start_soon(self._serve(name))

    def record_writes(self, name: str) -> None:
        cocotb.start_soon(self._record(name))

    def _port(self, name: str) -> tuple[Any, Any, list[Any]]:
        fields = [
            getattr(self._dut, f"{name}__{field}", None) for field in ("part", "bank", "pieces", "address")
        ]
        place = [field for field in fields if field is not None]
        return self._dut[f"{name}__enable"], self._dut[f"{name}__data"], place

    async def _serve(self, name: str) -> None:
        enable, data, place = self._port(name)
        edge, noise = RisingEdge(self._dut.clk), random.Random(name)
        fetch, waiting = getattr(self._dut, f"{name}__fetch", None), 0
        while True:
            await edge
            if fetch is not None and fetch.value:
                data.value = waiting
            if enable.value:
                word = self.words.get(tuple(int(field.value) for field in place))
                waiting = noise.getrandbits(len(data)) if word is None else word
                if fetch is None:
                    data.value = waiting

    async def _record(self, name: str) -> None:
        enable, data, place = self._port(name)
        edge = RisingEdge(self._dut.clk)
        while True:
            await edge
            if enable.value:
                write = Write(cycle(), tuple(int(field.value) for field in place), int(data.value))
                self.words[write.place] = write.word
                self.writes.append(write)


def to_words(elements: ArrayLike, bits: int) -> list[int]:
    """A word for each row of a matrix of integers, `bits` to an element, the first lowest."""
    mask = (1 << bits) - 1
    rows = np.asarray(elements).tolist()
    return [sum((element & mask) << bits * index for index, element in enumerate(row)) for row in rows]


def from_words(words: Iterable[int], bits: int, count: int) -> NDArray[np.int64]:
    """The inverse of `to_words`, with `count` unsigned elements to a word."""
    mask = (1 << bits) - 1
    rows = [[word >> bits * index & mask for index in range(count)] for word in words]
    return np.array(rows, np.int64).reshape(-1, count)
