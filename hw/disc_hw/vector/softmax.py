"""The running softmax state of each query."""

from typing import Any

import numpy as np
from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In

from disc.isa.buffers import Geometry
from disc.isa.instructions import UNIT_FIELDS, Unit
from disc.numbers import formats, tables
from disc.numbers.formats import EXPONENT_BIAS, MAX_DECAY, NO_SCORE, REAL_BITS, SCORE_FRACTION_BITS
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ram import Ram, read_port
from disc_hw.ports import BLOCK_STATE_LAYOUT
from disc_hw.reals import FromInteger, codes, from_integer
from disc_hw.vector.words import LOOKUP_LATENCY, look_up

_STATE = data.StructLayout({"peak": signed(formats.SCORE_BITS), "total": formats.TOTAL_BITS})
_DECAY = data.StructLayout({"octaves": range(MAX_DECAY + 1), "of_past": 1})
"""Of the past and the block, only the one with the lower peak decays."""

# Cycles from the inputs.
_DECAYED = 3
_JOINED = _DECAYED + 1
_LOOKED_UP = _JOINED + FromInteger.LATENCY + LOOKUP_LATENCY


class Weigher(wiring.Component):
    """Joins a block's state to a held row's (none if `first`), and keeps the row's decay and gain.

    The state is read through `states` a cycle earlier. It is held `held_row` rows further on, and so is
    the cutoff, if `last`. The gain is `lower` octaves under the usual one. These settings hold throughout.

    Latency: 11 cycles. Throughput: 1 row a cycle. Back-pressure: none.
    Twins: `golden.attention.weigh`, `gain` and `cutoff`.
    """

    LATENCY = _LOOKED_UP + 2
    valid: Signal
    row: Signal
    held_row: Signal
    first: Signal
    last: Signal
    log_threshold: Signal
    lower: Signal
    block: Any
    states: Any
    cutoffs: Any
    decays: Any
    gains: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "valid": In(1),
                "row": In(range(geometry.tile_rows)),
                "held_row": In(range(geometry.held_rows)),
                "first": In(1),
                "last": In(1),
                "log_threshold": In(signed(formats.LOG_THRESHOLD_BITS)),
                "lower": In(UNIT_FIELDS[Unit.VECTOR]["octaves"]),
                "block": In(BLOCK_STATE_LAYOUT),
                "states": In(read_port(_STATE, geometry.held_rows)),
                "cutoffs": In(read_port(formats.SCORE_BITS, geometry.held_rows)),
                "decays": In(read_port(_DECAY, geometry.tile_rows)),
                "gains": In(read_port(REAL_BITS, geometry.tile_rows)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        peak, total, decay = self._join(m)
        self._keep(m, "decay", decay, _DECAYED, self.decays)
        self._keep(m, "state", _STATE(Cat(peak, total)), _JOINED, self.states, held=True)

        real = from_integer(m, total, formats.SUM_SHIFT, "real_total")
        exponent = delay(m, codes.exponent(real), LOOKUP_LATENCY, "exponent")
        reciprocal = look_up(m, formats.encode_reals(tables.RECIPROCAL), codes.mantissa(real), "reciprocals")
        octaves = (
            formats.TOTAL_GUARD_BITS + formats.ATTENTION_GAIN_SHIFT + EXPONENT_BIAS - exponent - self.lower
        )
        gain = register(m, codes.scaled(m, reciprocal, octaves), "gain")
        self._keep(m, "gain", gain, _LOOKED_UP + 1, self.gains)

        if not self._geometry.sparse:
            return m
        logarithm = look_up(m, tables.LOGARITHM.astype(np.uint8), codes.mantissa(real), "logarithms")
        # What does not depend on the total is summed beforehand, with the rounding upward.
        dropped = formats.LOG_FRACTION_BITS - SCORE_FRACTION_BITS
        fixed = (1 << dropped) - 1 - (EXPONENT_BIAS << formats.LOG_FRACTION_BITS)
        peak = delay(m, peak, _LOOKED_UP - _JOINED - 2, "peak")
        octaves = register(m, _reference(peak), "reference").shift_left(formats.LOG_FRACTION_BITS)
        base = register(m, octaves + register(m, self.log_threshold + fixed, "threshold"), "base")
        least = register(m, (base + Cat(logarithm, exponent)).shift_right(dropped), "least")
        peak = delay(m, peak, 3, "level_peak")
        too_low = least[-1] & ~least[formats.SCORE_BITS - 1 :].all()
        cutoff = Mux(least > peak, peak, Mux(too_low, NO_SCORE, least))[: formats.SCORE_BITS]
        self._keep(m, "cutoff", register(m, cutoff, "cutoff"), self.LATENCY, self.cutoffs, True, self.last)
        return m

    def _join(self, m: Module) -> tuple[Value, Value, Any]:
        """The new peak and total at _JOINED, and the decay at _DECAYED."""
        past_peak = register(m, Mux(self.first, NO_SCORE, self.states.data.peak), "past_peak")
        block_peak = register(m, self.block.peak, "block_peak")
        rises = register(m, block_peak > past_peak, "rises")
        references = [register(m, _reference(each), "octave") for each in (block_peak, past_peak)]
        peaks = [register(m, each, "either_peak") for each in (block_peak, past_peak)]
        peak = delay(m, Mux(rises, *peaks), _JOINED - 2, "new_peak")

        past = delay(m, Mux(self.first, 0, self.states.data.total), _DECAYED - 1, "past_total")
        block = delay(m, self.block.total.shift_left(formats.TOTAL_GUARD_BITS), _DECAYED - 1, "block_total")
        rise = wire(m, references[0] - references[1], "rise")
        flipped, bits = wire(m, rise ^ Mux(rise[-1], -1, 0), "flipped"), MAX_DECAY.bit_length()
        distance = wire(m, flipped[:bits] + rise[-1], "distance")
        decay = Signal(_DECAY, reset_less=True)
        m.d.sync += [
            decay.octaves.eq(Mux(Cat(distance[bits:], flipped[bits:]).any(), MAX_DECAY, distance)),
            decay.of_past.eq(rises),
        ]
        lower = register(m, Mux(rises, past, block), "lower")
        higher = register(m, Mux(rises, block, past), "higher")
        total = register(m, (higher + (lower >> decay.octaves))[: formats.TOTAL_BITS], "new_total")
        return peak, total, decay

    def _keep(
        self, m: Module, name: str, value: Any, cycles: int, port: Any, held: bool = False, wanted: Any = 1
    ) -> None:
        """Store `value`, which follows the inputs by `cycles`, for reading through `port`."""
        geometry, row = self._geometry, delay(m, self.row, cycles, f"{name}_row")
        m.submodules[f"{name}_by_row"] = kept = Ram(
            value.shape(), geometry.held_rows if held else geometry.tile_rows
        )
        wiring.connect(m, wiring.flipped(port), kept.read)
        m.d.comb += [
            kept.write.enable.eq(delay(m, self.valid, cycles, f"{name}_valid", reset=True) & wanted),
            kept.write.address.eq(row + self.held_row if held else row),
            kept.write.data.eq(value),
        ]


def _reference(peak: Value) -> Value:
    """Its octave, rounded upward."""
    return peak[SCORE_FRACTION_BITS:].as_signed() + peak[:SCORE_FRACTION_BITS].any()
