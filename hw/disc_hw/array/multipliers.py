"""A lane's multipliers, and the ways in which their products are summed."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import PLANES, PRODUCT_BITS, PRODUCT_SHIFT_BITS, Geometry
from disc.numbers.formats import GROUP, GROUP_EXPONENT_BITS, SLICE_BITS
from disc_hw.array.layouts import PLANE, SUM, partial_layout, planes
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.trees import tree
from disc_hw.ports import operand_layout

PROBABILITY = data.StructLayout({"byte": 8, "shift": PRODUCT_SHIFT_BITS})


class Multipliers(wiring.Component):
    """`weights` times `operand`, summed into `dots`; or, with `mix`, times `probability`, into `sums`.

    `sums` has an accumulator for each multiplier, which `start` clears and `kept` adds to.

    With slicing, a multiplier is four planes of 2×8 bits. Normally they make one product, and all
    `dots` are equal. If `sliced`, each plane has a slice of its own, and `dots` has a sum for each
    column of accumulators. `tops` follows the operand by TOPS_LATENCY, and `planes` by PLANES_LATENCY.

    Latency: DOT_LATENCY to `dots`, SUMS_LATENCY to `sums`. Throughput: a word each cycle.
    Back-pressure: none.
    """

    TOPS_LATENCY = 1
    PLANES_LATENCY = 3
    DOT_LATENCY = 4
    SUMS_LATENCY = 3

    mix: Signal
    sliced: Signal
    kept: Signal
    start: Signal
    weights: Any
    operand: Any
    probability: Any
    tops: Signal
    planes: Any
    dots: Any
    sums: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                **dict.fromkeys(("mix", "sliced", "kept", "start"), In(1)),
                "weights": In(operand_layout(geometry.width)),
                "operand": In(operand_layout(geometry.width)),
                "probability": In(PROBABILITY),
                "tops": In(PLANES),
                "planes": In(data.ArrayLayout(PLANE, PLANES)),
                "dots": Out(SUM).array(planes(geometry)),
                "sums": Out(partial_layout(geometry)["sums"].shape),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        weights = register(m, self.weights, "held_weights")
        operand = register(m, self.operand, "held_operand")
        probability = register(m, self.probability, "held_probability")
        kept = register(m, register(m, self.kept, "kept_1"), "kept_2")
        start = register(m, register(m, self.start, "start_1"), "start_2")

        terms, by_plane = [], []
        for group in range(self._geometry.width // GROUP):
            shift = Signal(GROUP_EXPONENT_BITS, name=f"shift_{group}", reset_less=True)
            exponent = Mux(self.mix, probability.shift, operand[group].exponent)
            m.d.sync += shift.eq(exponent + weights[group].exponent)

            products = []
            for element in range(GROUP):
                index = group * GROUP + element
                factor = Mux(self.mix, probability.byte, operand[group].values[element])
                whole, partials = self._multiply(m, factor, weights[group].values[element], index)
                product = Signal(signed(PRODUCT_BITS), name=f"product_{index}", reset_less=True)
                m.d.sync += product.eq(whole)
                products.append(product)
                by_plane.append(partials)

                total = Signal(signed(self._geometry.partial_bits), name=f"sum_{index}", reset_less=True)
                with m.If(self.mix & kept):
                    m.d.sync += total.eq(Mux(start, 0, total) + (product << shift[:PRODUCT_SHIFT_BITS]))
                with m.Elif(self.mix & start):
                    m.d.sync += total.eq(0)
                m.d.comb += self.sums[index].eq(total)

            group_sum = register(m, tree(products), f"group_sum_{group}")
            terms.append(group_sum << register(m, shift, f"group_shift_{group}"))

        dot = wire(m, tree(terms), "dot")
        m.d.sync += [each.eq(dot) for each in self.dots]
        if self._geometry.slicing:
            with m.If(self.sliced):
                self._sum_planes(m, list(zip(*by_plane, strict=True)))
        return m

    def _multiply(self, m: Module, factor: Any, weight: Any, index: int) -> tuple[Any, list[Any]]:
        """The whole product, and each plane's part of it."""
        if not self._geometry.slicing:
            return factor * weight, []
        partials = []
        for plane in range(PLANES):
            digit = factor.word_select(plane, SLICE_BITS)
            digit = Cat(digit, digit[-1] & self.tops[plane]).as_signed()
            partials.append(wire(m, digit * weight, f"partial_{index}_{plane}"))
        return tree([each.shift_left(SLICE_BITS * plane) for plane, each in enumerate(partials)]), partials

    def _sum_planes(self, m: Module, by_plane: list[Any]) -> None:
        shifted = []
        for index, partials in enumerate(by_plane):
            total = register(m, register(m, tree(partials), f"plane_sum_{index}"), f"held_plane_sum_{index}")
            shifted.append(total << Cat(0, self.planes[index].position))
        for column, dot in enumerate(self.dots):
            shares = [
                Mux(plane.column == column, each, 0) for plane, each in zip(self.planes, shifted, strict=True)
            ]
            m.d.sync += dot.eq(tree(shares))
