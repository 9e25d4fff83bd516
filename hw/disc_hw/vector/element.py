"""The pipeline that every element goes through."""

from amaranth import Cat, Elaboratable, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.numbers import tables
from disc.numbers.formats import EXPONENT_BIAS, EXPONENT_BITS, MAX_DECAY, REAL_BITS, encode_reals
from disc_hw.parts.pipeline import delay, register
from disc_hw.reals import Adder, Arithmetic, Multiplier, codes
from disc_hw.vector.words import LOOKUP_LATENCY, look_up

_AFFINE_LATENCY = Multiplier.LATENCY + Adder.LATENCY
_STEP_BITS = (tables.GELU_ENTRIES - 1).bit_length()
_LAST_STEP = tables.GELU_ENTRIES - 1  # whose gate is exactly 1 on the positive side


class Element(wiring.Component):
    """(value × scale + bias / 2**decay), through GELU if `gelu`, × factor + offset.

    Multiplying by 1 and adding 0 are exact, so an instruction skips a step by its choice of operands.
    `factor` and `offset` are taken LATE cycles after the other operands. `gelu` holds throughout.
    `tiny` is the `Multiplier`'s, of the scale. A result whose exponent field is 0 is zero.

    Latency: 16 cycles. Throughput: 1 a cycle. Back-pressure: it holds from a cycle after `enable` falls.
    Twins: `golden.vector.affine` and `gelu`.
    """

    LATE = _AFFINE_LATENCY + LOOKUP_LATENCY + Multiplier.LATENCY
    LATENCY = LATE + _AFFINE_LATENCY
    enable: Signal
    value: Signal
    scale: Signal
    bias: Signal
    factor: Signal
    offset: Signal
    decay: Signal
    tiny: Signal
    gelu: Signal
    o: Signal

    def __init__(self) -> None:
        operands = dict.fromkeys(("value", "scale", "bias", "factor", "offset"), In(REAL_BITS))
        super().__init__(
            {
                **operands,
                "decay": In(range(MAX_DECAY + 1)),
                **dict.fromkeys(("tiny", "gelu", "enable"), In(1)),
                "o": Out(REAL_BITS),
            }
        )

    def elaborate(self, platform: object) -> Elaboratable:
        m, outer = Module(), Module()
        enable = delay(outer, self.enable, 1, "enable", reset=True)  # a copy near its many loads
        reals = Arithmetic(m, enable)
        scaled = reals.multiply(self.value, self.scale, "scale_multiplier", self.tiny)
        biased = reals.add(scaled, _decayed(m, self.bias, self.decay), "bias_adder")

        entry = Mux(self.gelu, _gelu_entry(biased), _LAST_STEP)
        gate = look_up(m, encode_reals(tables.GELU_GATE), entry, "gates")
        gated = reals.multiply(delay(m, biased, LOOKUP_LATENCY, "biased"), gate, "gate_multiplier")

        product = reals.multiply(gated, self.factor, "factor_multiplier")
        offset = delay(m, self.offset, Multiplier.LATENCY, "offset")
        m.d.comb += self.o.eq(reals.add(product, offset, "offset_adder"))
        outer.submodules.pipeline = EnableInserter(enable)(m)
        return outer


def _decayed(m: Module, real: Value, octaves: Value) -> Value:
    """After the multiplier's latency."""
    exponent = register(m, codes.exponent(real) - octaves, "decayed_exponent")
    held = register(m, real, "bias")
    lowered = Cat(codes.mantissa(held), exponent[:EXPONENT_BITS], codes.sign(held))
    return delay(m, codes.zeroed(lowered, exponent[-1]), Multiplier.LATENCY - 1, "decayed")


def _gelu_entry(real: Value) -> Value:
    top = EXPONENT_BIAS + _STEP_BITS - 1 - tables.GELU_STEP_BITS  # the table's largest exponent
    step = codes.significand(real)[-_STEP_BITS:] >> (top - codes.exponent(real))[:EXPONENT_BITS]
    return Cat(Mux(codes.exponent(real) > top, _LAST_STEP, step), codes.sign(real))
