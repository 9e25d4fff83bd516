"""A lane's multipliers, and the ways in which their products are summed."""

from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa.buffers import PLANES, PRODUCT_BITS, PRODUCT_SHIFT_BITS, Geometry
from disc.numbers.formats import GROUP, GROUP_EXPONENT_BITS, VALUE_LIMIT
from disc_hw.array import layouts, planes
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.trees import chained, summed, tree
from disc_hw.ports import operand_layout

_GROUP_SUM = signed(PRODUCT_BITS + exact_log2(GROUP))
_FINE_SHIFT_BITS = 2  # of a group's exponent, applied a stage before the others


class _Group(NamedTuple):
    """Two cycles after the word."""

    total: Any
    sums: list[Any]
    planes: list[tuple[Any, Any]]


class Multipliers(wiring.Component):
    """`weights` times `operand`, summed into `dot`; or, with `mix`, times `probabilities`, into `sums`.

    If `queued`, `query` stands for `operand`. The choice is made here, where it shares a LUT with the next.
    Each group has a bit of `kept`, a probability, which is zero unless it is kept in a mix, and a term in
    `terms`, which precede `dot` by a cycle.
    `dot` is zero unless it is `wanted` in that cycle.
    Each multiplier has an accumulator. `sums` are those with the word's products added, where it is kept;
    they are held for the next cycle's word only if that `follows`. In `lockstep`, `sums` are the products.

    If `sliced`, each of four planes of 2×8 bits has a slice of its own, and gives `plane_sums`. With `dsp`,
    a multiplier and its accumulator are one DSP block, and the planes are logic beside it. Without, the
    planes are the multiplier.

    Latency: DOT_LATENCY to `dot`, SUMS_LATENCY to `sums` and `plane_sums`. Throughput: a word each cycle.
    Back-pressure: none.
    """

    DOT_LATENCY = 4
    SUMS_LATENCY = 2

    mix: Signal
    sliced: Signal
    kept: Signal
    follows: Signal
    wanted: Signal
    weights: Any
    operand: Any
    queued: Signal
    query: Any
    slices: Any
    probabilities: Any
    terms: Any
    dot: Signal
    sums: Any
    plane_sums: Any
    plane_ones: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, groups = geometry, geometry.width // GROUP
        super().__init__(
            {
                **dict.fromkeys(("mix", "sliced", "follows", "wanted"), In(1)),
                "kept": In(groups),
                "weights": In(operand_layout(geometry.width)),
                "operand": In(operand_layout(geometry.width)),
                **(
                    {}
                    if geometry.lockstep
                    else {"queued": In(1), "query": In(operand_layout(geometry.width))}
                ),
                "slices": In(layouts.slices_layout(geometry)),
                "probabilities": In(layouts.probability_layout(geometry)).array(groups),
                "terms": Out(layouts.TAIL_SUM).array(groups),
                "dot": Out(layouts.SUM),
                "sums": Out(layouts.share_shape(geometry)).array(geometry.width),
                "plane_sums": Out(layouts.PLANE_SUM).array(groups * geometry.slicing, PLANES),
                "plane_ones": Out(PLANES).array(groups * geometry.slicing),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, terms = self._geometry, []
        self._operand = self.operand
        if not geometry.lockstep:
            self._operand = self.operand.shape()(wire(m, Mux(self.queued, self.query, self.operand), "taken"))
        self._follows = delay(m, self.follows, self.SUMS_LATENCY, "follows")
        self._slices = register(m, self.slices, "slices", self.sliced if geometry.dsp else None)
        self._mixing = register(m, self.mix, "mix_1")
        for number, (kept, probability) in enumerate(zip(self.kept, self.probabilities, strict=True)):
            # What is not kept may never have been written, and a simulator makes nothing of zero times that.
            weights = [register(m, Mux(kept, each, 0), "weight") for each in self.weights[number].values]
            multiply = self._in_dsps if geometry.dsp else self._in_planes
            group = multiply(m, number, weights, probability)
            exponent = self._operand[number].exponent
            if not geometry.dsp:
                exponent = Mux(self.mix, probability.shift, exponent)
            exponent = Mux(kept, exponent + self.weights[number].exponent, 0)[:GROUP_EXPONENT_BITS]
            shift = delay(m, exponent, self.SUMS_LATENCY, f"shift_{number}")
            sums = (
                group.sums if geometry.dsp else self._accumulated(m, group.sums, shift[:PRODUCT_SHIFT_BITS])
            )
            m.d.comb += [port.eq(each) for port, each in zip(self.sums[GROUP * number :], sums, strict=False)]
            for plane, (total, one) in enumerate(group.planes):
                m.d.comb += [self.plane_sums[number][plane].eq(total), self.plane_ones[number][plane].eq(one)]

            total = group.total[: _GROUP_SUM.width].as_signed() << shift[:_FINE_SHIFT_BITS]
            coarse = Cat(Const(0, _FINE_SHIFT_BITS), register(m, shift[_FINE_SHIFT_BITS:], "coarse"))
            terms.append(wire(m, register(m, total, f"group_sum_{number}") << coarse, f"term_{number}"))
        m.d.comb += [port.eq(term) for port, term in zip(self.terms, terms, strict=True)]
        m.d.comb += self.dot.eq(register(m, Mux(self.wanted, summed(terms, geometry.dsp), 0), "dot"))
        return m

    def _in_dsps(self, m: Module, number: int, weights: list[Any], probability: Any) -> _Group:
        """A DSP has room for the shifted probability, so one shifter serves the whole group.

        An operand takes the factor's upper byte, which leaves the lower one the same for all.
        """
        geometry = self._geometry
        exponent = Mux(self.kept[number], self.weights[number].exponent[: VALUE_LIMIT.bit_length()], 0)
        scaled = wire(m, probability.value << wire(m, exponent, "exponent"), f"scaled_{number}")
        totals = []
        for value, weight in zip(self._operand[number].values, weights, strict=True):
            factor = Cat(scaled[:8], Mux(self.mix, scaled[8:], value.as_unsigned())).as_signed()
            total = Signal(signed(max(self.sums[0].shape().width, 24)), name="total", reset_less=True)
            product = register(m, factor, "factor") * weight
            m.d.sync += total.eq(product if geometry.lockstep else Mux(self._follows, total, 0) + product)
            totals.append(total)
        by_plane = []
        if geometry.slicing:
            digits = [self._slices[GROUP * number + index] for index in range(GROUP)]
            by_plane = _held(m, planes.Partials(m, digits, weights, dsp=True), self.sliced)
        return _Group(chained([each[8:24].as_signed() for each in totals]), totals, by_plane)

    def _in_planes(self, m: Module, number: int, weights: list[Any], probability: Any) -> _Group:
        """A probability is unsigned, so where its top bit is set the planes fall 256 weights short."""
        slicing, digits = self._geometry.slicing, []
        byte = probability.value
        short = register(m, byte[-1], f"short_{number}")
        for index, value in enumerate(self._operand[number].values, GROUP * number):
            factor = register(m, Mux(self.mix, byte, value.as_unsigned()), "factor")
            slices = (self._slices.below[index], self._slices.joins) if slicing else ()
            digits.append(planes.digits(m, factor, *slices))
        partials = planes.Partials(m, digits, weights, dsp=False)
        wholes = partials.products([Mux(short, each.as_unsigned(), 0).shift_left(8) for each in weights])
        if not slicing:
            products = [register(m, each, "product") for each in wholes]
            return _Group(tree(products), products, [])
        by_plane = _held(m, partials)
        products = [register(m, Mux(self._mixing, each, 0), "product") for each in wholes]
        return _Group(planes.group_sum(by_plane), products, by_plane)

    def _accumulated(self, m: Module, products: list[Any], shift: Any) -> list[Any]:
        if self._geometry.lockstep:
            return [product << shift for product in products]
        sums = []
        for product in products:
            shape = layouts.share_shape(self._geometry)
            total, after = Signal(shape, name="total", reset_less=True), Signal(shape, name="sum")
            m.d.comb += after.eq(total + (product << shift))
            m.d.sync += total.eq(Mux(self._follows, after, 0))
            sums.append(after)
        return sums


def _held(m: Module, partials: planes.Partials, enable: Any = None) -> list[tuple[Any, Any]]:
    return [
        (register(m, total[: layouts.PLANE_SUM.width], "plane_sum", enable), register(m, one, "one", enable))
        for total, one in partials.of_planes()
    ]
