"""What travels through the array."""

from amaranth import signed
from amaranth.lib import data

from disc.isa.buffers import Geometry
from disc.isa.instructions import UNIT_FIELDS, Unit
from disc.numbers import formats
from disc_hw.ports import operand_layout

SCORE = signed(formats.SCORE_BITS)
SUM = signed(formats.SUM_BITS)

MODE = data.StructLayout({"score": 1, "mix": 1, "shift": UNIT_FIELDS[Unit.ARRAY]["shift"]})
"""Steady during an instruction. Neither `score` nor `mix` means `matmul`."""


def bank_depth(geometry: Geometry) -> int:
    return geometry.bank_parts * geometry.bank_words


def accumulator_depth(geometry: Geometry) -> int:
    return geometry.tile // geometry.lanes


def place_layout(geometry: Geometry) -> data.StructLayout:
    """Where a product's weight word comes from and where its sum goes."""
    return data.StructLayout(
        {
            "bank": range(max(bank_depth(geometry), 2)),
            "accumulator": range(max(accumulator_depth(geometry), 2)),
            "hold": 1,  # the same weight word as before, so the bank need not be read
            "clear": 1,  # the sum starts here
            "finish": 1,  # the sum ends here
        }
    )


def job_layout(geometry: Geometry) -> data.StructLayout:
    """One word of one query, against the keys in `mask`. `place` is that of slot 0.

    `mix` has no operand; those bits carry the score to which probabilities are relative.
    """
    return data.StructLayout(
        {
            "operand": operand_layout(geometry.width),
            "mask": geometry.key_slots,
            "place": place_layout(geometry),
        }
    )


def pair_layout(geometry: Geometry) -> data.StructLayout:
    """One cycle of a lane. A job with an empty mask gives one that starts and ends but is not `kept`."""
    return data.StructLayout({"kept": 1, "start": 1, "end": 1, "place": place_layout(geometry)})


def partial_layout(geometry: Geometry) -> data.StructLayout:
    """One lane's share of a job's result."""
    return data.StructLayout(
        {
            "sums": data.ArrayLayout(signed(geometry.partial_bits), geometry.width),
            "peak": SCORE,
            "total": formats.BLOCK_TOTAL_BITS,
        }
    )
