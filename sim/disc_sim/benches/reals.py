"""The operators on reals against their golden twins, at full rate and with their promised latency."""

from typing import Any

import cocotb
import numpy as np
from amaranth import Module, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from cocotb.triggers import RisingEdge

from disc.golden import vector
from disc.numbers.formats import (
    EXPONENT_BITS,
    MANTISSA_BITS,
    REAL_BITS,
    Floats,
    decode_reals,
    encode_reals,
    to_real,
)
from disc_hw.reals import Adder, Arithmetic, FromInteger, Multiplier, codes, from_integer
from disc_sim.benches.bench import start
from disc_sim.benches.real_samples import CORNERS, random_reals

CONVERSIONS = {"narrow": (9, 0), "sum": (48, 16), "flushing": (59, 35), "saturating": (64, 3)}
"""(bits, shift)"""
_SAMPLES = 12_000
_EXPONENT_FIELD = 2**EXPONENT_BITS - 1 << MANTISSA_BITS


class Operators(wiring.Component):
    """All the operators side by side, so that one build serves."""

    def __init__(self) -> None:
        ports = {"a": In(REAL_BITS), "b": In(REAL_BITS), "tiny": In(1)}
        results = dict.fromkeys(("product", "total", *CONVERSIONS), Out(REAL_BITS))
        super().__init__({**ports, "integer": In(signed(64)), **results})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ports: Any = self
        m.d.comb += ports.product.eq(
            codes.canonical(Arithmetic(m).multiply(ports.a, ports.b, "multiplier", ports.tiny))
        )
        m.d.comb += ports.total.eq(codes.canonical(Arithmetic(m).add(ports.a, ports.b, "adder")))
        for name, (bits, shift) in CONVERSIONS.items():
            integer = ports.integer[:bits].as_signed()
            m.d.comb += getattr(self, name).eq(from_integer(m, integer, shift, f"{name}_converter"))
        return m


async def _check(dut: Any, output: str, latency: int, expected: Floats, **inputs: Any) -> None:
    edge, got = RisingEdge(dut.clk), []
    columns = [(dut[name], values.tolist()) for name, values in inputs.items()]
    for index in range(len(expected) + latency):
        for port, values in columns:
            port.value = values[index % len(values)]
        await edge
        got.append(int(dut[output].value))
    for index in np.flatnonzero(got[latency:] != encode_reals(expected))[:1]:
        given = {name: hex(values[index]) for name, values in inputs.items()}
        raise AssertionError(
            f"{given}: {output} is {decode_reals(got[index + latency])}, not {expected[index]}"
        )


def _pairs(seed: int) -> tuple[Floats, Floats]:
    random = np.random.default_rng(seed)
    count = (_SAMPLES // 4,)
    near = random_reals(random, count)
    ratios = random.choice([-1, 1], count) * (1 + random.integers(-8, 9, count) / 1024)
    pairs = [
        (np.tile(CORNERS, 3), np.concatenate([CORNERS, -CORNERS, 0 * CORNERS])),
        (random.choice(CORNERS, count), random.choice(CORNERS, count)),
        (random_reals(random, count), random_reals(random, count)),
        (random_reals(random, count, -7, 7), random_reals(random, count, -7, 7)),
        (near, to_real(near * ratios)),
        # Products that round up to the least real, and up to just past the greatest.
        (
            to_real([2.0**-16 * 1022 / 512, 2.0**15 * 1022 / 512]),
            to_real([2.0**-16 * 513 / 512, 2.0**16 * 513 / 512]),
        ),
    ]
    a, b = np.concatenate(pairs, axis=1)
    return a, b


@cocotb.test()
async def multiplies(dut: Any) -> None:
    await start(dut)
    a, b = _pairs(1)
    await _check(
        dut, "product", Multiplier.LATENCY, vector.multiply(a, b), a=encode_reals(a), b=encode_reals(b)
    )


@cocotb.test()
async def multiplies_by_tiny_factors(dut: Any) -> None:
    await start(dut)
    a, b = (values[::4] for values in _pairs(2))
    expected = to_real(a.astype(np.float64) * b * 2.0**-Multiplier.TINY_OCTAVES)
    inputs = dict(a=encode_reals(a), b=encode_reals(b), tiny=np.ones(len(a), int))
    await _check(dut, "product", Multiplier.LATENCY, expected, **inputs)


@cocotb.test()
async def takes_any_code_with_no_exponent_as_zero(dut: Any) -> None:
    await start(dut)
    random = np.random.default_rng(5)
    a, b = random.integers(0, 2**REAL_BITS, (2, 2000))
    a[::2] &= ~_EXPONENT_FIELD
    b[::3] &= ~_EXPONENT_FIELD
    x, y = decode_reals(a), decode_reals(b)
    await _check(dut, "product", Multiplier.LATENCY, vector.multiply(x, y), a=a, b=b)
    await _check(dut, "total", Adder.LATENCY, vector.add(x, y), a=a, b=b)


@cocotb.test()
async def adds(dut: Any) -> None:
    await start(dut)
    a, b = _pairs(3)
    await _check(dut, "total", Adder.LATENCY, vector.add(a, b), a=encode_reals(a), b=encode_reals(b))


@cocotb.test()
@cocotb.parametrize(name=list(CONVERSIONS))
async def converts(dut: Any, name: str) -> None:
    await start(dut)
    bits, shift = CONVERSIONS[name]
    random = np.random.default_rng(4)
    # Powers of two, ties, and ties that round into the next exponent, each with its neighbours.
    edges = [(top << place) + step for top in (1, 1025, 2047) for place in range(bits) for step in (-1, 0, 1)]
    edges += (random.integers(0, 2**63, 500) >> random.integers(64 - bits, 64, 500)).tolist()
    # Golden is exact for negative integers as far as float64 is.
    negative = [-value for value in edges if value < 2 ** min(bits - 1, 53)]
    integers = np.array(
        [value for value in edges if value < 2 ** (bits - 1)] + negative + [-(2 ** (bits - 1))]
    )
    await _check(dut, name, FromInteger.LATENCY, vector.from_integer(integers, shift), integer=integers)
