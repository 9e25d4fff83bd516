"""A lane's multipliers, and the two ways in which their products are summed."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import PRODUCT_BITS, PRODUCT_SHIFT_BITS, Geometry
from disc.numbers.formats import GROUP, GROUP_EXPONENT_BITS
from disc_hw.array.layouts import SUM, partial_layout
from disc_hw.parts.pipeline import register
from disc_hw.parts.trees import tree
from disc_hw.ports import operand_layout

PROBABILITY = data.StructLayout({"byte": 8, "shift": PRODUCT_SHIFT_BITS})


class Multipliers(wiring.Component):
    """`weights` times `operand`, summed into `dot`; or, with `mix`, times `probability`, into `sums`.

    `sums` has an accumulator for each multiplier, which `start` clears and `kept` adds to.
    Latency: DOT_LATENCY to `dot`, SUMS_LATENCY to `sums`. Throughput: a word each cycle.
    Back-pressure: none.
    """

    DOT_LATENCY = 4
    SUMS_LATENCY = 3

    mix: Signal
    kept: Signal
    start: Signal
    weights: Any
    operand: Any
    probability: Any
    dot: Signal
    sums: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "mix": In(1),
                "kept": In(1),
                "start": In(1),
                "weights": In(operand_layout(geometry.width)),
                "operand": In(operand_layout(geometry.width)),
                "probability": In(PROBABILITY),
                "dot": Out(SUM),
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

        terms = []
        for group in range(self._geometry.width // GROUP):
            shift = Signal(GROUP_EXPONENT_BITS, name=f"shift_{group}", reset_less=True)
            exponent = Mux(self.mix, probability.shift, operand[group].exponent)
            m.d.sync += shift.eq(exponent + weights[group].exponent)

            products = []
            for element in range(GROUP):
                index = group * GROUP + element
                product = Signal(signed(PRODUCT_BITS), name=f"product_{index}", reset_less=True)
                factor = Mux(self.mix, probability.byte, operand[group].values[element])
                m.d.sync += product.eq(factor * weights[group].values[element])
                products.append(product)

                total = Signal(signed(self._geometry.partial_bits), name=f"sum_{index}", reset_less=True)
                with m.If(self.mix & kept):
                    m.d.sync += total.eq(Mux(start, 0, total) + (product << shift[:PRODUCT_SHIFT_BITS]))
                with m.Elif(self.mix & start):
                    m.d.sync += total.eq(0)
                m.d.comb += self.sums[index].eq(total)

            group_sum = register(m, tree(products), f"group_sum_{group}")
            terms.append(group_sum << register(m, shift, f"group_shift_{group}"))
        m.d.comb += self.dot.eq(register(m, tree(terms), "dot_product"))
        return m
