"""The AXI4-Lite register map. Every register is 32 bits wide; a 64-bit value takes two, low half first."""

import enum
from dataclasses import dataclass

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
    "lane_cycles": "Words multiplied, summed over the lanes.",
    "read_bytes": "Bytes on the read channel, in whole beats.",
    "written_bytes": "Bytes on the write channel, in whole beats.",
    "tokens_selected": "Tokens that the selector found to have moved.",
    "pairs_kept": "Query-key pairs scored under a query's own mask.",
    "saturations": "Operand groups and scores that were clipped.",
}
COUNTERS = {
    name: Register(name, 0x40 + 8 * index, summary, 64)
    for index, (name, summary) in enumerate(_COUNTED.items())
}
"""Starting a job clears them."""

REGISTER_MAP = (ID, CONTROL, STATUS, FAULT, POSITION, WAITING, BASE, PROGRAM, *COUNTERS.values())
