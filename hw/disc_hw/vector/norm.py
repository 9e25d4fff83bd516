"""LayerNorm and RMS norm: each row's moments, and the scale and bias that normalise it."""

import operator
from typing import Any

from amaranth import Cat, Elaboratable, EnableInserter, Module, Mux, Signal, Value, signed, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import Geometry
from disc.numbers import formats, tables
from disc.numbers.formats import GROUP, NORM_COUNT_SHIFT, NORM_UNIT_SHIFT, REAL_BITS, ceil_div
from disc_hw.parts.pipeline import delay, register
from disc_hw.parts.ram import Ram, read_port
from disc_hw.parts.trees import tree
from disc_hw.reals import Adder, Arithmetic, FromInteger, Multiplier, codes, from_integer
from disc_hw.vector.accumulator import RowAccumulator
from disc_hw.vector.quantiser import operands_layout
from disc_hw.vector.walker import position_layout
from disc_hw.vector.words import LOOKUP_LATENCY, group_steps, look_up

_LARGEST_OPERAND = formats.INT8_MAX << formats.LINEAR_LIMIT
_TOTAL = signed((formats.MAX_NORM_WIDTH * _LARGEST_OPERAND).bit_length() + 1)
_SQUARES = unsigned((formats.MAX_NORM_WIDTH * _LARGEST_OPERAND**2).bit_length())
_SQUARE_BITS = (formats.INT8_MAX**2).bit_length()
_FACTORS = data.StructLayout({"scale": REAL_BITS, "bias": REAL_BITS})


class Moments(wiring.Component):
    """Each row's exact sum and sum of squares of operands, over commands of which one is the `first`.

    Latency: 5 cycles. Throughput: 1 piece a cycle. Back-pressure: none. Twin: `golden.vector.moments`.
    """

    _SUM_LATENCY = 4
    LATENCY = _SUM_LATENCY - 1 + RowAccumulator.LATENCY
    valid: Signal
    position: Any
    first: Signal
    groups: list[Any]
    complete: Signal
    row: Signal
    total: Signal
    squares: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "valid": In(1),
                "position": In(position_layout(geometry)),
                "first": In(1),
                "groups": In(operands_layout(GROUP // group_steps(geometry))).array(
                    ceil_div(geometry.vector_elements, GROUP)
                ),
                "complete": Out(1),
                "row": Out(range(geometry.tile_rows)),
                "total": Out(_TOTAL),
                "squares": Out(_SQUARES),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sums = [_group_sums(m, *pair) for pair in zip(self.groups, self.position.live, strict=True)]
        valid = delay(m, self.valid, self._SUM_LATENCY - 1, "valid", reset=True)
        position = delay(m, self.position, self._SUM_LATENCY - 1, "position")
        for moment, terms in zip((self.total, self.squares), zip(*sums, strict=True), strict=True):
            rows = RowAccumulator(self._geometry, moment.shape(), operator.add)
            m.submodules[f"{moment.name}_by_row"] = rows
            m.d.comb += [
                rows.valid.eq(valid),
                rows.position.eq(position),
                rows.first.eq(self.first),
                rows.term.eq(register(m, tree(terms), f"word_{moment.name}")),
                moment.eq(rows.value),
            ]
            if moment is self.total:
                m.d.comb += [self.complete.eq(rows.complete), self.row.eq(rows.row)]
        return m


def _group_sums(m: Module, group: Any, live: Value) -> tuple[Value, Value]:
    """In three cycles."""
    values = list(group["values"])
    live = register(m, live, "live")
    total = register(m, Mux(live, register(m, tree(values), "any_total"), 0), "group_total")
    each = [register(m, (value * value)[:_SQUARE_BITS], "square") for value in values]
    squares = register(m, Mux(live, tree(each), 0), "group_squares")
    exponent = delay(m, group.exponent[: formats.GROUP_EXPONENT_BITS], 2, "exponent")
    return (
        register(m, total << exponent, "shifted_total"),
        register(m, squares << Cat(0, exponent), "shifted_squares"),
    )


class NormFactors(wiring.Component):
    """Turns a row's moments into its scale and bias, and keeps them.

    If `uncentred`, the mean counts as zero. It and the three constants hold throughout.

    Latency: 20 cycles to the write. Throughput: 1 row a cycle. Back-pressure: it holds while `enable` is low.
    Twin: `golden.vector.norm_factors`.
    """

    _ROOT_AFTER_MEAN = Multiplier.LATENCY + 2 * Adder.LATENCY + LOOKUP_LATENCY + 1
    LATENCY = FromInteger.LATENCY + Multiplier.LATENCY + _ROOT_AFTER_MEAN + Multiplier.LATENCY
    enable: Signal
    valid: Signal
    uncentred: Signal
    row: Signal
    total: Signal
    squares: Signal
    scale: Signal
    inverse_width: Signal
    epsilon: Signal
    factors: Any

    def __init__(self, geometry: Geometry) -> None:
        self._rows = geometry.tile_rows
        super().__init__(
            {
                **dict.fromkeys(("enable", "valid", "uncentred"), In(1)),
                "row": In(range(geometry.tile_rows)),
                "total": In(_TOTAL),
                "squares": In(_SQUARES),
                **dict.fromkeys(("scale", "inverse_width", "epsilon"), In(REAL_BITS)),
                "factors": In(read_port(_FACTORS, geometry.tile_rows)),
            }
        )

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()
        reals = Arithmetic(m, self.enable)
        total = from_integer(m, self.total, NORM_UNIT_SHIFT + NORM_COUNT_SHIFT, "real_total")
        squares = from_integer(m, self.squares, 2 * NORM_UNIT_SHIFT + NORM_COUNT_SHIFT, "real_squares")
        mean = reals.multiply(total, codes.zeroed(self.inverse_width, self.uncentred), "mean")
        mean_square = reals.multiply(squares, self.inverse_width, "mean_square")

        square_mean = reals.multiply(mean, mean, "square_mean")
        mean_square = delay(m, mean_square, Multiplier.LATENCY, "mean_square")
        spread = reals.add(mean_square, codes.negated(square_mean), "spread")
        variance = reals.add(codes.zeroed(spread, codes.sign(spread)), self.epsilon, "variance")
        inverse_root = _inverse_root(m, variance)

        unit = register(m, codes.scaled(m, self.scale, -NORM_UNIT_SHIFT), "unit")
        mean = delay(m, mean, self._ROOT_AFTER_MEAN, "mean")
        m.submodules.kept = kept = Ram(_FACTORS, self._rows)
        wiring.connect(m, wiring.flipped(self.factors), kept.read)
        m.d.comb += [
            kept.write.enable.eq(delay(m, self.valid, self.LATENCY, "valid", reset=True)),
            kept.write.address.eq(delay(m, self.row, self.LATENCY, "row")),
            kept.write.data.scale.eq(reals.multiply(inverse_root, unit, "row_scale")),
            kept.write.data.bias.eq(reals.multiply(codes.negated(mean), inverse_root, "row_bias")),
        ]
        return EnableInserter(self.enable)(m)


def _inverse_root(m: Module, real: Value) -> Value:
    entry = Cat(codes.mantissa(real), codes.exponent(real)[0])
    root = look_up(m, formats.encode_reals(tables.INVERSE_ROOT), entry, "inverse_roots")
    half_exponent = delay(m, codes.exponent(real)[1:], LOOKUP_LATENCY, "half_exponent")
    return register(m, codes.scaled(m, root, formats.EXPONENT_BIAS // 2 - half_exponent), "inverse_root")
