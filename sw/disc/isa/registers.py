"""The AXI4-Lite register map. Every register is 32 bits wide; a 64-bit value takes two, low half first."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from disc.isa.buffers import PLANES
from disc.isa.instructions import ADDRESS_BITS, OPCODE_BITS, PAGE_BYTES, Traffic

REGISTER_ADDRESS_BITS = 8


@dataclass(frozen=True)
class Register:
    name: str
    offset: int
    summary: str
    bits: int = 32
    writable: bool = False
    initial: int = 0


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
    OUTSIDE_WINDOW = 3
    WATCHDOG = 4


class Teams(enum.IntFlag):
    PAIRED = 1
    SECOND = 2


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
    "fault",
    0x0C,
    "Why the last job stopped: 1, illegal instruction; 2, bus error; 3, outside the window; 4, watchdog.",
)
POSITION = Register(
    "position", 0x10, "The instruction that faulted, or else the one that the sequencer is at."
)
WAITING = Register("waiting", 0x14, "A bit for each queue that holds work: load, array, vector, store.")
BASE = Register("base", 0x18, "Added to every address. A multiple of 4,096.", 64, writable=True)
PROGRAM = Register("program", 0x20, "The first instruction's address, from base.", 64, writable=True)
WINDOW = Register(
    "window",
    0x28,
    "The bytes from base that a job may touch. A multiple of 4,096; at first, the largest.",
    64,
    writable=True,
    initial=2**ADDRESS_BITS - PAGE_BYTES,
)
DEADLINE = Register(
    "deadline",
    0x30,
    "The watchdog stops a job after so many cycles, under 2^40; if 0, never. It may be written while busy.",
    64,
    writable=True,
)
PATIENCE = Register(
    "patience",
    0x38,
    "It also stops one in which no command ends and no beat moves for so long; if 0, never. At first, 2^24.",
    writable=True,
    initial=2**24,
)
TEAMS = Register(
    "teams",
    0x3C,
    "With several cores. Bit 0: each half runs its own program, and the last of an odd count rests. "
    "Bit 1: base, program, window and the counters are the second half's.",
    writable=True,
)
CORE = Register("core", 0xF8, "The core that position and waiting describe.")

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
        f"{kind.name.lower()}_bytes": f"Bytes of {kind.name.lower()} to and from the memory, in whole beats."
        for kind in Traffic
    },
    "core_cycles": "Cycles times the team's cores.",
    "sync_waits": "Those of the control waits in which the core waited for others.",
    "scratchpad_bytes": "Bytes read from or written to the scratchpad, in whole beats.",
}
COUNTERS = {
    name: Register(name, 0x40 + 8 * index, summary, 64)
    for index, (name, summary) in enumerate(_COUNTED.items())
}
"""Starting a job clears them. All but `cycles` are sums over a team's cores."""

REGISTER_MAP = (
    *(ID, CONTROL, STATUS, FAULT, POSITION, WAITING, BASE, PROGRAM, WINDOW, DEADLINE, PATIENCE, TEAMS),
    *COUNTERS.values(),
    CORE,
)


def side_by_side(teams: Sequence[Mapping[str, int]], cores: int) -> list[dict[str, int]]:
    """The counters of teams that ran in one job. They share its cycles on all `cores`, so sums are right."""
    cycles, shared = max(each["cycles"] for each in teams), []
    for index, each in enumerate(teams):
        idle = (cycles * cores + index) // len(teams) - each["core_cycles"]
        longer = {name: each[name] + idle for name in ("core_cycles", "control_waits", "sync_waits")}
        shared.append({**each, **longer, "cycles": (cycles + index) // len(teams)})
    return shared


def cycles_by_cause(counters: Mapping[str, int], multipliers: int) -> dict[str, Fraction]:
    """The array's time by its six causes. A cycle in which it works is shared among the first three.

    With several cores these are means. `multipliers` are the whole device's.
    """
    products = {
        name: Fraction(counters[name], PLANES * multipliers) for name in ("useful", "padding", "imbalance")
    }
    share = Fraction(counters["cycles"], counters["core_cycles"] or 1)
    return products | {name: share * counters[f"{name}_waits"] for name in ("memory", "vector", "control")}
