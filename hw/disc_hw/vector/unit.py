"""The vector unit's top level: it fetches words, feeds its parts and writes what they make."""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import ROW_COUNT_BITS, Unit
from disc.numbers.formats import GROUP
from disc_hw import ports
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import register
from disc_hw.reals import codes
from disc_hw.vector.element import Element
from disc_hw.vector.mask_builder import MaskBuilder
from disc_hw.vector.norm import Moments, NormFactors
from disc_hw.vector.quantiser import Quantiser
from disc_hw.vector.recipes import (
    READ_BUFFERS,
    RECIPE_LAYOUT,
    Bias,
    Factor,
    Input,
    Offset,
    Route,
    Scale,
    decode,
)
from disc_hw.vector.selector import TokenSelector
from disc_hw.vector.softmax import Weigher
from disc_hw.vector.walker import Walker
from disc_hw.vector.words import in_groups, reals_layout

# Stages, in cycles since a word's addresses went to the buffers.
_READ = 0
_FETCHED = 1
_CHOSEN = 2
_LATE_READ = Element.LATE  # of the factor and the offset, which saves delaying whole words
_REALS = _CHOSEN + Element.LATENCY
_OPERANDS = _REALS + Quantiser.LATENCY

LAST_STAGE = {
    Route.REALS: _REALS,
    Route.OPERANDS: _OPERANDS,
    Route.COPIES: _CHOSEN,
    Route.MOMENTS: _OPERANDS + Moments.LATENCY,
    Route.NORM_FACTORS: _OPERANDS + Moments.LATENCY + NormFactors.LATENCY,
    Route.STATES: _FETCHED + Weigher.LATENCY,
    Route.MASKS: _FETCHED + MaskBuilder.LATENCY,
    Route.MARKS: _REALS + TokenSelector.LATENCY,
    Route.INDICES: _READ + TokenSelector.LATENCY,
}
"""The stage in which a word's last effect is written."""


class VectorUnit(wiring.Component):
    """Runs the vector queue's instructions, one at a time, on words of `vector_width` elements.

    Word w of row r is at r·words + w in SOURCE, ADDEND and OUT, and at w in SCALE, BIAS and FACTOR.
    In RESULTS, rows lie `pitch` words of `result_width` apart. `weigh` and `list` take one word a row.
    Moments, norm factors, decays, gains and marks are kept by row, each until the next instruction
    that makes it, so those instructions and the ones that use them have at most `tile_rows` rows.

    Latency: `done` follows the command by its words plus 17 cycles for reals, 20 for operands, 25 for
    `measure` (43 if `last`), 13 for `weigh`, 19 for `compare`, and 3 for `copy`, `threshold` and `list`.
    Throughput: 1 word a cycle. Back-pressure: `command` is ready again with `done`; buffers never stall.
    Twins: `golden.vector` and `golden.attention`.
    """

    command: Any
    done: Signal
    results: Any
    source: Any
    addend: Any
    scale: Any
    bias: Any
    factor: Any
    block_state: Any
    out: Any
    saturations: Signal
    """Groups clipped in this cycle."""
    selected: Signal
    """Pulses for each row that a `list` of moved rows writes."""
    count: Signal
    """The length of the last list, from its `done`."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                **ports.unit_ports(geometry, Unit.VECTOR),
                **{buffer.value: Out(ports.buffer_read(geometry, buffer)) for buffer in READ_BUFFERS},
                "block_state": Out(ports.block_state_read(geometry)),
                "out": Out(ports.buffer_write(geometry, Buffer.OUT)),
                "saturations": Out(range(geometry.vector_width // GROUP + 1)),
                "selected": Out(1),
                "count": Out(ROW_COUNT_BITS),
            }
        )
        self._command = Signal(ports.command_layout(geometry, Unit.VECTOR), reset_less=True)
        self._fields = self._command.instruction
        self._recipe = Signal(RECIPE_LAYOUT, reset_less=True)
        self._walker = Walker(geometry)
        # By stage: whether a word is there, and which.
        self._valid = Signal(_OPERANDS + 1)
        self._at = [
            Signal.like(self._walker.position, name=f"at_{n}", reset_less=True) for n in range(_OPERANDS + 1)
        ]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.norm = norm = NormFactors(self._geometry)
        m.submodules.weigher = weigher = Weigher(self._geometry)
        m.submodules.selector = selector = TokenSelector(self._geometry)
        m.submodules.mask_builder = mask_builder = MaskBuilder(self._geometry.vector_width)

        self._sequence(m)
        self._read(m, norm, weigher)
        operands = self._choose_operands(m, norm, weigher)
        reals = self._compute(m, operands, weigher)
        groups = self._quantise(m, reals)
        self._measure(m, groups, norm)
        self._weigh(m, weigher, mask_builder)
        self._select(m, reals, selector)
        self._write(
            m,
            {
                Route.REALS: Cat(reals),
                Route.OPERANDS: Cat(groups),
                Route.COPIES: operands["value"],
                Route.STATES: weigher.state,
                Route.MASKS: mask_builder.mask,
            },
            selector,
        )
        return m

    def _makes(self, *routes: Route) -> Value:
        return self._recipe.route.as_value().matches(*routes)

    def _sequence(self, m: Module) -> None:
        m.submodules.walker = walker = self._walker
        busy = Signal()
        m.d.comb += [
            self.command.ready.eq(~busy),
            walker.start.eq(self.command.valid & ~busy),
            walker.rows.eq(self._command.rows),
            walker.groups.eq(Mux(self._makes(Route.STATES, Route.INDICES), 1, self._fields.groups)),
            walker.pitch.eq(self._fields.pitch),
        ]
        decoded = decode(m, self.command.payload.instruction)
        with m.If(walker.start):
            m.d.sync += [busy.eq(1), self._command.eq(self.command.payload), self._recipe.eq(decoded)]

        in_flight = Signal(_OPERANDS)
        m.d.comb += [self._valid.eq(Cat(walker.valid, in_flight)), self._at[_READ].eq(walker.position)]
        m.d.sync += [in_flight.eq(self._valid), self.done.eq(0)]
        m.d.sync += [later.eq(earlier) for earlier, later in zip(self._at, self._at[1:], strict=False)]

        stages_left = Signal(range(max(LAST_STAGE.values()) + 1))
        with m.If(walker.valid):
            _choose(m, stages_left, self._recipe.route, LAST_STAGE)
        with m.Elif(busy):
            m.d.sync += stages_left.eq(stages_left - 1)
            with m.If(stages_left == 1):
                # Words of a short route would go on to the later stages, and pass for the next command's.
                m.d.sync += [self.done.eq(1), busy.eq(0), in_flight.eq(0)]

    def _read(self, m: Module, norm: NormFactors, weigher: Weigher) -> None:
        recipe, early, late = self._recipe, self._at[_READ], self._at[_LATE_READ]
        early_valid, late_valid = self._valid[_READ], self._valid[_LATE_READ]

        def read(buffer: Buffer, is_late: Any, address: Any) -> None:
            port = getattr(self, buffer.value)
            m.d.comb += [
                port.enable.eq(recipe.reads[buffer.value] & Mux(is_late, late_valid, early_valid)),
                port.part.eq(self._command.part[buffer.value]),
                port.address.eq(address),
            ]

        late_bias, late_addend = recipe.offset == Offset.BIAS, recipe.offset == Offset.ADDEND
        early_addend = Mux(self._makes(Route.MASKS), early.row, early.index)
        read(Buffer.RESULTS, False, self._walker.results_address)
        read(Buffer.SOURCE, False, early.index)
        read(Buffer.SCALE, False, early.column)
        read(Buffer.BIAS, late_bias, Mux(late_bias, late.column, early.column))
        read(Buffer.ADDEND, late_addend, Mux(late_addend, late.index, early_addend))
        read(Buffer.FACTOR, True, late.column)

        m.d.comb += self.block_state.part.eq(self._command.part.results)
        for port, enable, position in (
            (self.block_state, early_valid & self._makes(Route.STATES), early),
            (norm.factors, early_valid & (recipe.scale == Scale.ROW_SCALE), early),
            (weigher.decays, early_valid & (recipe.value == Input.DECAYED), early),
            (weigher.gains, late_valid & (recipe.factor == Factor.GAIN), late),
        ):
            m.d.comb += [port.enable.eq(enable), port.address.eq(position.row)]

    def _choose_operands(self, m: Module, norm: NormFactors, weigher: Weigher) -> dict[str, Any]:
        """A register for each of the elements' operands, by its name in `Element` and in the recipe."""
        width = self._geometry.vector_width
        one, minus_one = codes.constant(1).replicate(width), codes.constant(-1).replicate(width)
        past, past_decays = Mux(self._fields.first, 0, self.addend.data), weigher.decays.data.of_past
        choices = {
            "value": {
                Input.SOURCE: self.source.data,
                Input.RESULTS: self.results.data,
                Input.DECAYED: Mux(past_decays, past, self.results.data),
            },
            "scale": {
                Scale.ONE: one,
                Scale.MINUS_ONE: minus_one,
                Scale.SCALE: self.scale.data,
                Scale.CONSTANT: self._fields.constant.replicate(width),
                Scale.ROW_SCALE: norm.factors.data.scale.replicate(width),
            },
            "bias": {
                Bias.ZERO: 0,
                Bias.BIAS: self.bias.data,
                Bias.ROW_BIAS: norm.factors.data.bias.replicate(width),
                Bias.UNDECAYED: Mux(past_decays, self.results.data, past),
            },
            "factor": {
                Factor.ONE: one,
                Factor.FACTOR: self.factor.data,
                Factor.GAIN: weigher.gains.data.replicate(width),
            },
            "offset": {Offset.ZERO: 0, Offset.BIAS: self.bias.data, Offset.ADDEND: self.addend.data},
        }
        operands = {name: Signal(reals_layout(width), name=f"{name}s", reset_less=True) for name in choices}
        for name, operand in operands.items():
            _choose(m, operand, self._recipe[name], choices[name])
        return operands

    def _compute(self, m: Module, operands: dict[str, Any], weigher: Weigher) -> list[Signal]:
        decay = register(m, Mux(self._recipe.value == Input.DECAYED, weigher.decays.data.octaves, 0), "decay")
        definition = Element()
        reals = []
        for index in range(self._geometry.vector_width):
            element: Any = Copy("disc_vector_element", definition)
            m.submodules[f"element_{index}"] = element
            m.d.comb += [getattr(element, name).eq(word[index]) for name, word in operands.items()]
            m.d.comb += [element.decay.eq(decay), element.gelu.eq(self._recipe.gelu)]
            reals.append(element.o)
        return reals

    def _quantise(self, m: Module, reals: list[Signal]) -> list[Any]:
        definition = Quantiser()
        groups, saturated = [], []
        for index, group in enumerate(in_groups(reals)):
            quantiser: Any = Copy("disc_vector_quantiser", definition)
            m.submodules[f"quantiser_{index}"] = quantiser
            m.d.comb += [port.eq(real) for port, real in zip(quantiser.i, group, strict=True)]
            m.d.comb += quantiser.limit.eq(self._recipe.limit)
            groups.append(quantiser.o)
            saturated.append(quantiser.saturated & self._at[_OPERANDS].live[index])
        with m.If(self._valid[_OPERANDS] & self._makes(Route.OPERANDS, Route.MOMENTS, Route.NORM_FACTORS)):
            m.d.comb += self.saturations.eq(sum(saturated))
        return groups

    def _measure(self, m: Module, groups: list[Any], norm: NormFactors) -> None:
        m.submodules.moments = moments = Moments(self._geometry)
        m.d.comb += [port.eq(group) for port, group in zip(moments.groups, groups, strict=True)]
        m.d.comb += [
            moments.valid.eq(self._valid[_OPERANDS] & self._makes(Route.MOMENTS, Route.NORM_FACTORS)),
            moments.position.eq(self._at[_OPERANDS]),
            moments.first.eq(self._fields.first),
            norm.valid.eq(moments.complete & self._fields.last),
            norm.row.eq(moments.row),
            norm.total.eq(moments.total),
            norm.squares.eq(moments.squares),
            norm.scale.eq(self._fields.constant),
            norm.inverse_width.eq(self._fields.inverse_width),
            norm.epsilon.eq(self._fields.epsilon),
        ]

    def _weigh(self, m: Module, weigher: Weigher, mask_builder: MaskBuilder) -> None:
        state = data.View(ports.ROW_STATE_LAYOUT, self.addend.data[: ports.ROW_STATE_LAYOUT.size])
        m.d.comb += [
            weigher.valid.eq(self._valid[_FETCHED] & self._makes(Route.STATES)),
            weigher.row.eq(self._at[_FETCHED].row),
            weigher.first.eq(self._fields.first),
            weigher.log_threshold.eq(self._fields.log_threshold),
            weigher.past.eq(state),
            weigher.block.eq(self.block_state.data),
            mask_builder.scores.eq(self.source.data),
            mask_builder.cutoff.eq(state.cutoff),
        ]

    def _select(self, m: Module, differences: list[Signal], selector: TokenSelector) -> None:
        listing = self._makes(Route.INDICES)
        m.d.comb += [port.eq(real) for port, real in zip(selector.differences, differences, strict=True)]
        m.d.comb += [
            selector.valid.eq(
                Mux(listing, self._valid[_READ], self._valid[_REALS] & self._makes(Route.MARKS))
            ),
            selector.position.eq(Mux(listing, self._at[_READ], self._at[_REALS])),
            selector.threshold.eq(self._fields.constant),
            selector.first.eq(self._fields.first),
            selector.listing.eq(listing),
            selector.moved.eq(self._fields.moved),
            selector.base.eq(self._command.address),
            self.selected.eq(selector.found & self._fields.moved),
            self.count.eq(selector.count),
        ]

    def _write(self, m: Module, words: Mapping[Route, Any], selector: TokenSelector) -> None:
        out = self.out
        m.d.comb += out.part.eq(self._command.part.out)
        with m.Switch(self._recipe.route):
            for route, word in words.items():
                stage = LAST_STAGE[route]
                with m.Case(route):
                    m.d.comb += [
                        out.enable.eq(self._valid[stage]),
                        out.address.eq(self._at[stage].index),
                        out.data.eq(word),
                    ]
            with m.Case(Route.INDICES):
                m.d.comb += [
                    out.enable.eq(selector.found),
                    out.address.eq(selector.count),
                    out.data.eq(selector.index),
                ]


def _choose(m: Module, target: Any, choice: Any, values: Mapping[Any, Any]) -> None:
    """Register the value that `choice` names."""
    with m.Switch(choice):
        for member, value in values.items():
            with m.Case(member):
                m.d.sync += target.eq(value)
