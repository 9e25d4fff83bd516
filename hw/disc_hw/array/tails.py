"""What a lane keeps between a query's job for its keys' tails and the one for their first or last words."""

from operator import or_
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import Geometry
from disc_hw.array import layouts
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree

_MOST_REGISTERS = 2  # words, for which an FPGA's RAMs take more LUTs than they save


class Tails(wiring.Component):
    """A word of tails holds several keys', so it needs or makes a value for each of them at once.

    In a score, the `terms` of a tail's pair are kept, and each becomes the `initial` sum of its key's pair.
    In a mix, each pair's `probability` is kept, and a tail's pair gets all its keys' `probabilities`.
    `scoring` and `mixing` are the pairs of commands that have tails, and never both `kept`.
    `probability` is zero but for a kept pair of a mix, and so are the `probabilities`.

    Latency: `terms` come with `scoring`, and `initial` follows it by 1 cycle. `probability` and
    `probabilities` follow `mixing` by 1. Throughput: a pair each cycle. Back-pressure: none.
    """

    scoring: Any
    terms: Any
    initial: Signal
    mixing: Any
    probability: Any
    probabilities: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, probability = geometry, layouts.probability_layout(geometry)
        super().__init__(
            {
                **dict.fromkeys(("scoring", "mixing"), In(layouts.pair_layout(geometry))),
                "terms": In(layouts.TAIL_SUM).array(geometry.tail_keys),
                "initial": Out(layouts.TAIL_SUM),
                "probability": In(probability),
                "probabilities": Out(probability).array(geometry.tail_keys),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        scoring = self.scoring
        self._mixed = register(m, self.mixing, "mixed")
        starting = wire(m, scoring.kept & ~scoring.place.tail & scoring.place.clear, "starting")
        few = self._geometry.dsp and self._geometry.tail_words <= _MOST_REGISTERS
        noted = (self._in_registers if few else self._in_rams)(m, starting)
        for key, (own, value) in enumerate(zip(self.probabilities, noted, strict=True)):
            wanted = self._mixed.kept & self._mixed.place.tail & self._mixed.tail_keys[key]
            m.d.comb += own.eq(Mux(wanted, value, self.probability))
        return m

    def _notes(self, pair: Any, key: int, tail: int) -> Any:
        return pair.kept & (pair.place.tail == tail) & pair.tail_keys[key]

    def _in_rams(self, m: Module, starting: Signal) -> list[Any]:
        """Drives `initial`, and returns each key's probability."""
        scoring, mixing, mixed, probability = (
            self.scoring,
            self.mixing,
            self._mixed,
            Value.cast(self.probability),
        )
        last_probability = register(m, probability, "last_probability")
        chosen, sums, noted = register(m, Mux(starting, scoring.tail_keys, 0), "chosen"), [], []
        for key, term in enumerate(self.terms):
            m.submodules[f"key_{key}"] = ram = Ram(layouts.TAIL_SUM, self._geometry.tail_words)
            noting, low = self._notes(mixed, key, tail=0), len(probability)
            # The RAM does not yet show what the pair just before has noted.
            fresh = register(m, noting & (mixed.tail_word == mixing.tail_word), f"fresh_{key}")
            m.d.comb += [
                ram.write.enable.eq(noting | self._notes(scoring, key, tail=1)),
                ram.write.address.eq(Mux(noting, mixed.tail_word, scoring.tail_word)),
                ram.write.data.eq(Cat(Mux(noting, probability, term[:low]), term[low:])),
                ram.read.enable.eq(starting & scoring.tail_keys[key] | mixing.kept & mixing.place.tail),
                ram.read.address.eq(Mux(starting, scoring.tail_word, mixing.tail_word)),
            ]
            noted.append(Mux(fresh, last_probability, ram.read.data[:low]))
            sums.append(Mux(chosen[key], ram.read.data, 0))
        m.d.comb += self.initial.eq(tree(sums, or_))
        return noted

    def _in_registers(self, m: Module, starting: Signal) -> list[Any]:
        """As `_in_rams`."""
        scoring, mixed = self.scoring, self._mixed

        def kept(value: Any, pair: Any, key: int, tail: int) -> Any:
            noting = self._notes(pair, key, tail)
            words = range(self._geometry.tail_words)
            return Cat(register(m, value, "noted", noting & (pair.tail_word == word)) for word in words)

        terms = Cat(kept(term, scoring, key, tail=1) for key, term in enumerate(self.terms))
        number = tree([Mux(bit, key, 0) for key, bit in enumerate(scoring.tail_keys)], or_)
        term = terms.word_select(wire(m, Cat(scoring.tail_word, number), "slot"), len(self.initial))
        m.d.comb += self.initial.eq(register(m, Mux(starting, term, 0), "initial"))
        probability = Value.cast(self.probability)
        return [
            kept(probability, mixed, key, tail=0).word_select(mixed.tail_word, len(probability))
            for key in range(len(self.terms))
        ]
