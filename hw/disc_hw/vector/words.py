"""Helpers for words of reals and for tables."""

from typing import Any

import numpy as np
from amaranth import Cat, Module, Value
from amaranth.lib import data
from amaranth.lib.memory import Memory
from numpy.typing import NDArray

from disc.isa.buffers import Geometry
from disc.numbers.formats import GROUP, REAL_BITS, ceil_div
from disc_hw.parts.pipeline import register

LOOKUP_LATENCY = 2


def reals_layout(count: int) -> data.ArrayLayout:
    return data.ArrayLayout(REAL_BITS, count)


def group_steps(geometry: Geometry) -> int:
    """The pieces that make up a group of operands."""
    return ceil_div(GROUP, geometry.vector_elements)


def gathered(m: Module, piece: Value, count: int, name: str, enable: Value | None = None) -> Value:
    """The last `count` pieces, with the present one at the top."""
    pieces = [piece]
    for _ in range(count - 1):
        pieces.insert(0, register(m, pieces[0], name, enable))
    return Cat(pieces)


def in_groups(elements: Any) -> list[list[Any]]:
    elements = list(elements)
    return [elements[start : start + GROUP] for start in range(0, len(elements), GROUP)]


def in_pairs(word: Value) -> list[tuple[Value, Value]]:
    reals = [word[start : start + REAL_BITS] for start in range(0, len(word), REAL_BITS)]
    return list(zip(reals[::2], reals[1::2], strict=True))


def look_up(m: Module, table: NDArray[np.integer], address: Value, name: str) -> Value:
    """Place a ROM with the table, flattened, and give the entry at `address`, LOOKUP_LATENCY cycles later."""
    bits = 8 * table.itemsize
    m.submodules[name] = rom = Memory(shape=bits, depth=table.size, init=table.ravel().tolist())
    port = rom.read_port()
    m.d.comb += port.addr.eq(address)
    return register(m, port.data, f"{name}_entry")
