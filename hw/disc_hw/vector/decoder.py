"""The decoder: how each instruction uses the element pipeline, and where its words go.

Every element becomes (value × scale + bias), through GELU or not, × factor + offset.
"""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, enum

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer
from disc.isa.instructions import Instruction, Use
from disc.numbers.formats import GROUP_EXPONENT_BITS, LINEAR_LIMIT

READ_BUFFERS = (Buffer.RESULTS, Buffer.SOURCE, Buffer.ADDEND, Buffer.SCALE, Buffer.BIAS, Buffer.FACTOR)


class Input(enum.Enum, shape=2):
    SOURCE = 0
    RESULTS = 1
    PARTNER = 2  # the other of a pair in source


class Scale(enum.Enum, shape=2):
    SHARED = 0
    SCALE = 1
    TANGENT = 2


class Shared(enum.Enum, shape=3):
    """A scale that all elements have in common."""

    ONE = 0
    MINUS_ONE = 1
    CONSTANT = 2
    ROW_SCALE = 3
    DECAY = 4


class Bias(enum.Enum, shape=2):
    BIAS = 0
    ROW_BIAS = 1
    PAST = 2
    SOURCE = 3


class Factor(enum.Enum, shape=2):
    SHARED = 0  # one, or the row's gain
    FACTOR = 1
    COSINE = 2


class Offset(enum.Enum, shape=1):
    BIAS = 0
    ADDEND = 1


class Route(enum.Enum, shape=4):
    """What a command makes."""

    REALS = 0
    OPERANDS = 1
    COPIES = 2
    MOMENTS = 3
    NORM_FACTORS = 4
    STATES = 5
    MASKS = 6
    MARKS = 7
    INDICES = 8
    HELD_SUMS = 9


MICRO_OP_LAYOUT = data.StructLayout(
    {
        "value": Input,
        "scale": Scale,
        "shared": Shared,
        "has_bias": 1,
        "bias": Bias,
        "gelu": 1,
        "factor": Factor,
        "has_gain": 1,
        "has_offset": 1,
        "offset": Offset,
        "route": Route,
        "limit": GROUP_EXPONENT_BITS,
        "reads": data.StructLayout({buffer.value: 1 for buffer in READ_BUFFERS}),
    }
)


def _micro_ops(fields: Any) -> dict[Instruction, dict[str, Any]]:
    """What differs from the first member of each choice, and from LINEAR_LIMIT."""
    value = Mux(fields.from_results, Input.RESULTS, Input.SOURCE)
    modulate = dict(factor=Factor.FACTOR, has_offset=1, offset=Offset.BIAS, limit=fields.limit)
    addend = dict(has_offset=1, offset=Offset.ADDEND)
    chosen_route = Mux(fields.quantise, Route.OPERANDS, Route.REALS)
    return {
        isa.FINISH: dict(
            value=Input.RESULTS,
            scale=Scale.SCALE,
            has_bias=1,
            gelu=fields.gelu,
            factor=Mux(fields.gelu, Factor.FACTOR, Factor.SHARED),
            route=chosen_route,
            limit=fields.limit,
        ),
        isa.ADD: dict(
            value=value,
            scale=Mux(fields.from_results, Scale.SCALE, Scale.SHARED),
            has_bias=fields.from_results,
            factor=Mux(fields.gated, Factor.FACTOR, Factor.SHARED),
            **addend,
        ),
        isa.QUANTISE: dict(route=Route.OPERANDS, **modulate),
        isa.MEASURE: dict(shared=Shared.CONSTANT, route=Mux(fields.last, Route.NORM_FACTORS, Route.MOMENTS)),
        isa.NORMALISE: dict(
            shared=Shared.ROW_SCALE, has_bias=1, bias=Bias.ROW_BIAS, route=chosen_route, **modulate
        ),
        isa.WEIGH: dict(route=Route.STATES),
        isa.MERGE: dict(
            value=Input.RESULTS,
            shared=Shared.DECAY,
            has_bias=~fields.first,
            bias=Bias.PAST,
            has_gain=fields.last,
            route=Mux(fields.last, Route.OPERANDS, Route.HELD_SUMS),
            limit=fields.limit,
        ),
        isa.COPY: dict(value=value, route=Route.COPIES),
        isa.THRESHOLD: dict(value=value, route=Route.MASKS),
        isa.COMPARE: dict(shared=Shared.MINUS_ONE, route=Route.MARKS, **addend),
        isa.LIST: dict(route=Route.INDICES),
        isa.ROTATE: dict(
            value=Input.PARTNER,
            scale=Scale.TANGENT,
            has_bias=1,
            bias=Bias.SOURCE,
            factor=Factor.COSINE,
            route=Route.OPERANDS,
            limit=fields.limit,
        ),
    }


def decode(m: Module, fields: Any) -> Any:
    """The micro-operation of an instruction of the vector unit."""
    micro_op = Signal(MICRO_OP_LAYOUT, init={"limit": LINEAR_LIMIT}, name="decoded")
    with m.Switch(fields.opcode):
        for instruction, choices in _micro_ops(fields).items():
            with m.Case(instruction.opcode):
                m.d.comb += [micro_op[name].eq(choice) for name, choice in choices.items()]
                for buffer in dict.fromkeys(use.buffer for use in instruction.reads):
                    uses = (_applies(use, fields) for use in instruction.reads if use.buffer is buffer)
                    m.d.comb += micro_op.reads[buffer.value].eq(Cat(uses).any())
    return micro_op


def _applies(use: Use, fields: Any) -> Value:
    if use.when:
        return fields[use.when]
    return ~fields[use.unless] if use.unless else Const(1)


def choose(m: Module, choice: Any, values: Mapping[Any, Any], name: str) -> Signal:
    """The value that `choice` names. The last one also serves the codes that have no member."""
    *listed, (_, last) = values.items()
    chosen = Signal(len(last), name=name)
    with m.Switch(choice):
        for member, value in listed:
            with m.Case(member):
                m.d.comb += chosen.eq(value)
        with m.Default():
            m.d.comb += chosen.eq(last)
    return chosen
