"""How the units meet: commands from the sequencer, and ports on the buffers."""

from typing import Any

from amaranth import Const, Mux, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import Instruction, Unit
from disc.numbers import formats

PAGE_BITS = exact_log2(isa.PAGE_BYTES)
WINDOW = data.StructLayout(
    {**dict.fromkeys(("base", "pages"), isa.ADDRESS_BITS - PAGE_BITS), "paired": 1, "second": 1}
)
"""A job's memory, in pages. A `paired` team has the first or the `second` half of the scratchpad."""

BLOCK_STATE_LAYOUT = data.StructLayout(
    {"peak": signed(formats.SCORE_BITS), "total": formats.BLOCK_TOTAL_BITS}
)
"""What `mix` leaves for each row, beside its sums."""


def instruction_layout(fields: dict[str, int]) -> data.StructLayout:
    return data.StructLayout({"opcode": isa.OPCODE_BITS, **fields})


def view(word: Any, fields: dict[str, int]) -> Any:
    """An instruction word, by its fields."""
    layout = instruction_layout(fields)
    return data.View(layout, word[: layout.size])


def is_any(instruction: Any, *candidates: Instruction) -> Any:
    return instruction.opcode.matches(*(candidate.opcode for candidate in candidates))


def is_any_of(geometry: Geometry, instruction: Any, *candidates: Instruction) -> Any:
    """As `is_any`, without the logic for instructions that the device lacks."""
    present = [candidate for candidate in candidates if candidate.runs_on(geometry)]
    return is_any(instruction, *present) if present else Const(0)


def part_layout(geometry: Geometry) -> data.StructLayout:
    parts = {buffer.value: range(geometry.shape(buffer).parts) for buffer in geometry.buffers}
    return data.StructLayout(parts)


def command_layout(geometry: Geometry, unit: Unit) -> data.StructLayout:
    """An instruction, the values of its registers (`rows` is at least 1), and its part of each buffer."""
    return data.StructLayout(
        {
            **isa.REGISTER_FIELDS[unit],
            "part": part_layout(geometry),
            "instruction": instruction_layout(isa.UNIT_FIELDS[unit]),
        }
    )


def unit_ports(geometry: Geometry, unit: Unit) -> dict[str, wiring.Member]:
    """Every unit takes commands and pulses `done` for each, in order, once all its effects are visible."""
    return {"command": In(stream.Signature(command_layout(geometry, unit))), "done": Out(1)}


def _place(geometry: Geometry, buffer: Buffer, words: int | None) -> dict[str, wiring.Member]:
    shape = geometry.shape(buffer)
    return {
        "enable": Out(1),
        "part": Out(range(shape.parts)),
        "address": Out(range(max(words or shape.words, 2))),
    }


def buffer_write(geometry: Geometry, buffer: Buffer) -> wiring.Signature:
    """As the writer sees it.

    Bank b takes word b % weight_batch of `data`, if it is `bank` or, with `batch`, in the same batch.
    It takes only the `pieces` that are set. There is one for each key's tail, and the last has the rest.
    A word of SUMS holds 32-bit sums or `scores` for `lanes_in_word` lanes; addresses count such words.
    `short` sums fill the lower half of a word of as many.
    """
    bits, others = geometry.shape(buffer).bits, {}
    if buffer is Buffer.BANKS:
        bits, others = bits * geometry.weight_batch, {"bank": Out(range(geometry.lanes)), "batch": Out(1)}
        others["pieces"] = Out(geometry.tail_keys)
    if buffer is Buffer.SUMS:
        bits, others = geometry.vector_width * formats.REAL_BITS, {"scores": Out(1), "short": Out(1)}
    return wiring.Signature({**_place(geometry, buffer, None), **others, "data": Out(bits)})


def buffer_read(geometry: Geometry, buffer: Buffer) -> wiring.Signature:
    """As the reader sees it. `data` follows by one cycle, and holds while `enable` is low."""
    return wiring.Signature({**_place(geometry, buffer, None), "data": In(geometry.shape(buffer).bits)})


def block_state_read(geometry: Geometry) -> wiring.Signature:
    """As `buffer_read`, by row, for the peaks and totals that go with a part of RESULTS."""
    return wiring.Signature(
        {**_place(geometry, Buffer.RESULTS, geometry.tile_rows), "data": In(BLOCK_STATE_LAYOUT)}
    )


def sums_read(geometry: Geometry) -> wiring.Signature:
    """As `buffer_read`, for words of 32-bit sums. Reading them also writes them to `results_part`.

    A word that has been read waits for `fetch`, which `data` follows by a cycle.
    """
    bits = geometry.lanes_in_word(formats.CARRIED_BITS) * formats.CARRIED_BITS
    flags = dict.fromkeys(("results_part", "short", "fetch"), Out(1))
    return wiring.Signature({**_place(geometry, Buffer.SUMS, None), **flags, "data": In(bits)})


def next_sums_word(geometry: Geometry, address: Any, slots: Any, of_sums: Any = 1) -> Any:
    """The next word's address. Rows of sums have so many `slots`, and lie a whole tile's columns apart."""
    size = geometry.lanes_in_word(formats.CARRIED_BITS)
    pitch, words = geometry.tile_columns // size, slots.shift_left(exact_log2(geometry.lanes // size))
    ends_row = of_sums & (address[: exact_log2(pitch)] == (words - 1)[: exact_log2(pitch)])
    return (address | Mux(ends_row, pitch - 1, 0)) + 1


def operand_layout(width: int) -> data.ArrayLayout:
    """A word of OPERANDS or of a bank."""
    group = {"values": data.ArrayLayout(signed(8), formats.GROUP), "exponent": formats.GROUP_EXPONENT_BITS}
    return data.ArrayLayout(data.StructLayout(group), width // formats.GROUP)
