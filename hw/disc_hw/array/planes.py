"""Products by 2-bit slices, each taken as a digit of Booth's from -2 to 2."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import PLANES, PRODUCT_BITS, Geometry
from disc.numbers.formats import GROUP, SLICE_BITS
from disc_hw.array import layouts
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.trees import chained, summed, tree

_OFFSET = 256
"""Added to each partial product, so that no sum has to extend a sign."""
_PLACES = sum(1 << SLICE_BITS * plane for plane in range(PLANES))


def digits(m: Module, factor: Value, below: Any = 0, joins: Any = (1,) * (PLANES - 1)) -> list[Any]:
    """Of a signed byte, lowest first. A digit looks at the bit under its slice, where that `joins` it."""
    found = []
    for plane, under in enumerate((below, *(factor[2 * n + 1] & join for n, join in enumerate(joins)))):
        low, high = factor.word_select(plane, SLICE_BITS)
        fields = Cat(low ^ under, (low ^ high) & ~(low ^ under), high)
        found.append(layouts.DIGIT(wire(m, fields, "digit")))
    return found


def _partial(digit: Any, weight: Any) -> Value:
    """`digit` × `weight` + _OFFSET, less one if the digit is negative."""
    once, twice = Cat(weight, weight[-1]), Cat(0, weight)
    chosen = once & digit.one.replicate(9) | twice & digit.two.replicate(9)
    return chosen ^ Cat(digit.negative.replicate(8), ~digit.negative)


class Partials:
    """Those of one group of multipliers. `of_planes` and `products` sum them in the two directions."""

    def __init__(self, m: Module, factors: Sequence[Sequence[Any]], weights: Any, dsp: bool) -> None:
        self._digits, self._dsp = factors, dsp
        self._rows = [
            [wire(m, _partial(digit, weight), "partial") for digit in own]
            for own, weight in zip(factors, weights, strict=True)
        ]

    def of_planes(self) -> list[tuple[Any, Any]]:
        """Each plane's sum, with GROUP offsets, and a one that it still lacks."""
        found = []
        for plane in range(PLANES):
            *ones, last = (own[plane].negative for own in self._digits)
            found.append((summed([own[plane] for own in self._rows], self._dsp, ones), last))
        return found

    def products(self, extras: Sequence[Any]) -> list[Any]:
        """Each multiplier's, plus its entry of `extras`."""
        found = []
        for rows, own, extra in zip(self._rows, self._digits, extras, strict=True):
            ones = Cat(Cat(digit.negative, 0) for digit in own)
            total = tree([*_placed(rows), ones, extra]) + -_PLACES * _OFFSET % 2**PRODUCT_BITS
            found.append(total[:PRODUCT_BITS].as_signed())
        return found


def _placed(by_plane: Sequence[Any]) -> list[Any]:
    """As the slices of one number."""
    return [each.shift_left(SLICE_BITS * plane) for plane, each in enumerate(by_plane)]


def _less_offsets(total: Any, partials: int, reach: int) -> Any:
    """Of a sum of so many `partials`, whose magnitude is at most `reach`."""
    bits = reach.bit_length() + 1
    return (total + -partials * _OFFSET % 2**bits)[:bits].as_signed()


def group_sum(planes: Sequence[tuple[Any, Any]]) -> Any:
    """What one group's planes make together when they hold whole factors."""
    sums, ones = zip(*planes, strict=True)
    total = tree([*_placed(sums), Cat(Cat(one, 0) for one in ones)])
    return _less_offsets(total, _PLACES * GROUP, GROUP * 128 * 128)


class Runs(wiring.Component):
    """From the groups' planes to a term for each column of accumulators.

    A token's slices lie in neighbouring planes, the highest first, and make a run. Only the run that ends
    in plane 0 can stop short of the lowest slice, so only it is shifted, by its `position`.

    Latency: `joins` follows `sums` by 1 cycle, `ends` and `position` by 2, and `terms` by 3.
    Throughput: a set each cycle, while `enable` is high. Back-pressure: none.
    """

    enable: Signal
    sums: Any
    ones: Any
    joins: Signal
    ends: Any
    position: Signal
    terms: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, groups = geometry, geometry.width // GROUP
        super().__init__(
            {
                "enable": In(1),
                "sums": In(layouts.PLANE_SUM).array(groups, PLANES),
                "ones": In(PLANES).array(groups),
                "joins": In(PLANES - 1),
                "ends": In(data.ArrayLayout(range(PLANES), PLANES)),  # the plane, for each column
                "position": In(range(layouts.MOST_SLICES)),
                "terms": Out(layouts.CARRIED).array(PLANES),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        width, dsp = self._geometry.width, self._geometry.dsp
        held = self.enable if dsp else None  # free in an FPGA, and it spares the simulator
        words = []
        for plane in range(PLANES):
            *ones, last = (each[plane] for each in self.ones)
            total = summed([each[plane] for each in self.sums], dsp, ones) + last
            words.append(register(m, _less_offsets(total, width, width * 2 * 128), "word_sum", held))

        def onto(low: Any, high: Any, joined: Any, planes: int = 1) -> Any:
            """The lowest bits of `low` pass by the adder."""
            kept = SLICE_BITS * planes
            above = (chained if dsp else tree)([low.shift_right(kept), Mux(joined, high, 0)])
            return Cat(low[:kept], above).as_signed()

        joins, shape = self.joins, signed((width * 128 * 128).bit_length() + 1)
        upper = wire(m, onto(words[2], words[3], joins[2]), "upper")
        runs = [
            onto(onto(words[0], words[1], joins[0]), upper, joins[:2].all(), 2),
            onto(words[1], upper, joins[1]),
            upper,
            words[3],
        ]
        runs = [register(m, run[: shape.width].as_signed(), "run", held) for run in runs]
        runs[0] = wire(m, runs[0] << Cat(0, self.position), "last_run")
        bits = min(len(runs[0]), shape.width + SLICE_BITS * (layouts.MOST_SLICES - PLANES))
        for term, end in zip(self.terms, self.ends, strict=True):
            chosen = Mux(end[1], Mux(end[0], runs[3], runs[2]), Mux(end[0], runs[1], runs[0]))
            m.d.comb += term.eq(register(m, chosen[:bits].as_signed(), "term", held))
        return m
