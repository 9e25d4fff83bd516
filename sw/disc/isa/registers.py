"""The AXI4-Lite register map. Every register is 32 bits wide; a 64-bit value takes two, low half first."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from disc.isa.buffers import PLANES
from disc.isa.instructions import OPCODE_BITS, Traffic

REGISTER_ADDRESS_BITS = 8


@dataclass(frozen=True)
class Register:
    name: str
    offset: int
    summary: str
    bits: int = 32
    writable: bool = False


class Control(enum.IntFlag):
    START = 1
    ACKNOWLEDGE = 2


class Status(enum.IntFlag):
    BUSY = 1
    DONE = 2


class Fault(enum.IntEnum):
    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    BUS_ERROR = 2


class Cause(enum.IntEnum):
    """What a cycle of the array goes to: products, or a wait."""

    WORKING = 0
    MEMORY = 1
    VECTOR = 2
    CONTROL = 3


ACTIVITY = {"cause": 2, "loading": 1, "storing": 1, "array": OPCODE_BITS, "vector": OPCODE_BITS}
"""The fields of the `activity` port, lowest bits first. An idle unit's opcode is 0."""


ID = Register("id", 0x00, "The configuration's ID; a program runs only on the one it was compiled for.")
CONTROL = Register(
    "control", 0x04, "Write 1 to start a job (ignored while busy), 2 to lower the interrupt.", writable=True
)
STATUS = Register("status", 0x08, "Bit 0: busy. Bit 1: done, which is also the interrupt line.")
FAULT = Register(
    "fault", 0x0C, "Why the last job stopped early: 1, illegal instruction; 2, bus error; else 0."
)
POSITION = Register("position", 0x10, "The number of the instruction that the sequencer is at.")
WAITING = Register("waiting", 0x14, "A bit for each queue that holds work: load, array, vector, store.")
BASE = Register("base", 0x18, "Added to every address. A multiple of 4,096.", 64, writable=True)
PROGRAM = Register("program", 0x20, "The first instruction's address, from base.", 64, writable=True)

_COUNTED = {
    "cycles": "Cycles from start to interrupt.",
    "array_cycles": "Cycles in which the array had an instruction.",
    "vector_cycles": "Cycles in which the vector unit had an instruction.",
    "useful": "2×8-bit products on the tensors' elements. A multiplier makes four in a cycle.",
    "padding": "Such products on zeros that fill a word or a slot.",
    "imbalance": "Such products not made, by idle lanes or planes, while others worked.",
    "memory_waits": "Cycles without a product, waiting for loads or stores.",
    "vector_waits": "Cycles without a product, waiting for the vector unit.",
    "control_waits": "Cycles without a product, waiting for an instruction or the array's own pipeline.",
    "read_bytes": "Bytes on the read channel, in whole beats.",
    "written_bytes": "Bytes on the write channel, in whole beats.",
    "tokens_selected": "Tokens that the selector found to have moved.",
    "pairs_kept": "Query-key pairs mixed under a recorded or a static mask.",
    "saturations": "Operand groups and scores that were clipped.",
    **{
        f"{kind.name.lower()}_bytes": f"Bytes of {kind.name.lower()}, both ways, in whole beats."
        for kind in Traffic
    },
}
COUNTERS = {
    name: Register(name, 0x40 + 8 * index, summary, 64)
    for index, (name, summary) in enumerate(_COUNTED.items())
}
"""Starting a job clears them."""

REGISTER_MAP = (ID, CONTROL, STATUS, FAULT, POSITION, WAITING, BASE, PROGRAM, *COUNTERS.values())


def cycles_by_cause(counters: Mapping[str, int], multipliers: int) -> dict[str, Fraction]:
    """The array's time by its six causes. A cycle in which it works is shared among the first three."""
    products = {
        name: Fraction(counters[name], PLANES * multipliers) for name in ("useful", "padding", "imbalance")
    }
    return products | {name: Fraction(counters[f"{name}_waits"]) for name in ("memory", "vector", "control")}
