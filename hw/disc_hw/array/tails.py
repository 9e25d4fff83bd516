"""What a lane keeps between a query's job for its keys' tails and the one for their first or last words."""

from operator import or_
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import Geometry
from disc_hw.array import layouts
from disc_hw.parts.pipeline import register
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree


class Tails(wiring.Component):
    """A word of tails holds several keys', so it needs or makes a value for each of them at once.

    In a score, the `terms` of a tail's pair are kept, and each becomes the `initial` sum of its key's pair.
    In a mix, each pair's `probability` is kept, and a tail's pair gets all its keys' `probabilities`.
    `scoring` and `mixing` are the pairs of commands that have tails, and never both `kept`.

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
        scoring, mixing, probability = self.scoring, self.mixing, Value.cast(self.probability)
        mixed, last_probability = register(m, mixing, "mixed"), register(m, probability, "last_probability")
        starting = scoring.kept & ~scoring.place.tail & scoring.place.clear
        chosen, sums = register(m, Mux(starting, scoring.tail_keys, 0), "chosen"), []
        for key, (term, own) in enumerate(zip(self.terms, self.probabilities, strict=True)):
            m.submodules[f"key_{key}"] = ram = Ram(layouts.TAIL_SUM, self._geometry.tail_words)
            noting = mixed.kept & ~mixed.place.tail & mixed.tail_keys[key]
            # The RAM does not yet show what the pair just before has noted.
            fresh = register(m, noting & (mixed.tail_word == mixing.tail_word), f"fresh_{key}")
            m.d.comb += [
                ram.write.enable.eq(noting | scoring.kept & scoring.place.tail & scoring.tail_keys[key]),
                ram.write.address.eq(Mux(noting, mixed.tail_word, scoring.tail_word)),
                ram.write.data.eq(
                    Cat(Mux(noting, probability, term[: len(probability)]), term[len(probability) :])
                ),
                ram.read.enable.eq(starting & scoring.tail_keys[key] | mixing.kept & mixing.place.tail),
                ram.read.address.eq(Mux(starting, scoring.tail_word, mixing.tail_word)),
                own.eq(
                    Mux(
                        mixed.kept & mixed.place.tail,
                        Mux(fresh, last_probability, ram.read.data),
                        probability,
                    )
                ),
            ]
            sums.append(Mux(chosen[key], ram.read.data, 0))
        m.d.comb += self.initial.eq(tree(sums, or_))
        return m
