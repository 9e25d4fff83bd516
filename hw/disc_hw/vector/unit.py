"""The vector unit's top level: it fetches words, feeds its parts and writes what they make."""

import operator
from typing import Any

from amaranth import Cat, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out
from amaranth.utils import ceil_log2, exact_log2

from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import OPCODE_BITS, ROW_COUNT_BITS, Unit
from disc.numbers.formats import EXPONENT_BIAS, MANTISSA_BITS, REAL_BITS
from disc_hw import ports
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree
from disc_hw.reals import Multiplier, codes
from disc_hw.vector.control import FETCHED, LATE_READ, READ, REALS, Control, last_stages, operands_stage
from disc_hw.vector.decoder import (
    READ_BUFFERS,
    Bias,
    Factor,
    Input,
    Offset,
    Route,
    Scale,
    Shared,
    choose,
)
from disc_hw.vector.element import Element
from disc_hw.vector.mask_builder import MaskBuilder
from disc_hw.vector.norm import Moments, NormFactors
from disc_hw.vector.quantiser import Quantiser
from disc_hw.vector.selector import TokenSelector
from disc_hw.vector.softmax import Weigher
from disc_hw.vector.words import gathered, group_steps, in_groups, in_pairs, reals_layout

_MEASURED = (Route.MOMENTS, Route.NORM_FACTORS)
_QUANTISED = (Route.OPERANDS, *_MEASURED)


class VectorUnit(wiring.Component):
    """Runs the vector queue's instructions, one at a time, on words of `vector_width` elements.

    Word w of row r is at r·words + w in SOURCE, ADDEND and OUT, and at w in SCALE, BIAS and FACTOR.
    In RESULTS, rows lie `pitch` words of `result_width` apart. `weigh` and `list` take one word a row.
    Moments, norm factors, decays, gains and marks are kept by row, each until the next instruction
    that makes it, so those instructions and the ones that use them have at most `tile_rows` rows.
    Softmax states and cutoffs are kept for `held_rows`. `merge` takes word w of ADDEND from part w % 2, at
    w / 2, and puts it back through `held_sums`.

    A word goes through the elements in `vector_fold` pieces, one a cycle.

    Latency: `done` follows the command by its pieces plus 19 cycles for reals, 23 for operands, 28 for
    `measure` (48 if `last`), 13 for `weigh`, 21 for `compare`, 4 for `threshold`, 3 for `copy` and `list`.
    Operands and `measure` take as many more as a group has pieces, if it has several.
    Throughput: 1 piece a cycle. Back-pressure: `command` is ready again with `done`; buffers never stall.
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
    held_sums: Any
    saturations: Signal
    """Groups clipped in the last cycle."""
    selected: Signal
    """Pulses for each row that a `list` of moved rows writes."""
    opcode: Signal
    """Of the running command, or 0."""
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
                "held_sums": Out(ports.buffer_write(geometry, Buffer.ADDEND)),
                "saturations": Out(range(len(in_groups(range(geometry.vector_elements))) + 1)),
                "selected": Out(1),
                "opcode": Out(OPCODE_BITS),
                "count": Out(ROW_COUNT_BITS),
            }
        )
        self._control = control = Control(geometry)
        self._fields, self._micro_op = control.current.instruction, control.micro_op
        self._valid, self._at, self._makes = control.valid, control.at, control.makes
        self._operands_stage = operands_stage(geometry)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.control = control = self._control
        wiring.connect(m, wiring.flipped(self.command), control.command)
        m.d.comb += [self.done.eq(control.done), self.opcode.eq(Mux(control.busy, self._fields.opcode, 0))]

        norm: Any = NormFactors(self._geometry)
        m.submodules.norm = norm
        m.d.sync += norm.enable.eq(self._makes(Route.NORM_FACTORS))
        weigher = Weigher(self._geometry)
        self._place(m, "weigher", weigher, Route.STATES)

        pieces = self._read(m, norm, weigher)
        operands = self._choose_operands(m, pieces, norm, weigher)
        reals = self._compute(m, operands)
        groups = self._quantise(m, reals)
        self._measure(m, groups, norm)
        self._weigh(m, weigher)
        words = {
            Route.OPERANDS: self._gather_operands(m, groups),
            Route.STATES: self.block_state.data.peak.as_unsigned(),
        }
        found = 0
        if self._geometry.sparse:
            selector = self._select(m, reals)
            words |= {Route.MASKS: self._build_masks(m, pieces, weigher), Route.INDICES: selector.index}
            found = selector.found
        self._write(m, self._gather_reals(m, reals, operands["value"]), words, found)
        return m

    def _place(self, m: Module, name: str, part: wiring.Component, *routes: Route) -> None:
        """A part runs only for the routes that need it, from FETCHED on, which saves power and run time."""
        enable = delay(m, self._makes(*routes), 1, f"{name}_enable", reset=True)
        m.submodules[name] = EnableInserter(enable)(part)

    def _read(self, m: Module, norm: NormFactors, weigher: Weigher) -> dict[Buffer, Value]:
        """A word is read with its first piece, and then holds. Returns each buffer's fetched piece."""
        micro_op, early, late = self._micro_op, self._at[READ], self._at[LATE_READ]
        early_valid = wire(m, self._valid[READ] & (early.piece == 0), "reads_early")
        late_valid = wire(m, self._valid[LATE_READ] & (late.piece == 0), "reads_late")
        pieces = {}

        def read(buffer: Buffer, is_late: Any, address: Any) -> None:
            port = getattr(self, buffer.value)
            m.d.comb += [
                port.enable.eq(micro_op.reads[buffer.value] & Mux(is_late, late_valid, early_valid)),
                port.part.eq(self._control.current.part[buffer.value]),
                port.address.eq(address),
            ]
            piece = register(m, Mux(is_late, late.piece, early.piece), f"{buffer}_piece_number")
            bits = self._geometry.vector_elements * REAL_BITS
            pieces[buffer] = wire(m, port.data.word_select(piece, bits), f"{buffer}_piece")

        late_bias = micro_op.has_offset & (micro_op.offset == Offset.BIAS)
        late_addend = micro_op.offset == Offset.ADDEND
        read(Buffer.RESULTS, False, self._control.results_address)
        read(Buffer.SOURCE, False, early.index)
        read(Buffer.SCALE, False, early.column)
        read(Buffer.BIAS, late_bias, Mux(late_bias, late.column, early.column))
        read(Buffer.ADDEND, late_addend, Mux(late_addend, late.index, early.index))
        read(Buffer.FACTOR, True, late.column)

        merging = micro_op.shared == Shared.DECAY
        with m.If(merging):
            m.d.comb += Cat(self.addend.part, self.addend.address).eq(
                self._control.current.address + early.index
            )

        held_row = wire(m, self._control.current.held_row + early.row, "held_row")
        for port, route in ((weigher.states, Route.STATES), (weigher.cutoffs, Route.MASKS)):
            m.d.comb += [port.enable.eq(early_valid & self._makes(route)), port.address.eq(held_row)]
        m.d.comb += self.block_state.part.eq(self._control.current.part.results)
        for port, enable, position in (
            (self.block_state, early_valid & self._makes(Route.STATES), early),
            (norm.factors, early_valid & (micro_op.shared == Shared.ROW_SCALE), early),
            (weigher.decays, early_valid & merging, early),
            (weigher.gains, late_valid & micro_op.has_gain, late),
        ):
            m.d.comb += [port.enable.eq(enable), port.address.eq(position.row)]
        return pieces

    def _choose_operands(
        self, m: Module, pieces: dict[Buffer, Value], norm: NormFactors, weigher: Weigher
    ) -> dict[str, Any]:
        """A register for each operand of the elements, by its name in `Element`."""
        micro_op, width = self._micro_op, self._geometry.vector_elements
        source, addend, bias = pieces[Buffer.SOURCE], pieces[Buffer.ADDEND], pieces[Buffer.BIAS]
        pairs, table = in_pairs(source), in_pairs(addend)
        cosines = self._delay_cosines(m, [cosine for _, cosine in table])
        scale, tiny, decay = self._share_scale(m, norm, weigher)
        gain = wire(m, Mux(micro_op.has_gain, weigher.gains.data, codes.constant(1)), "gain")
        choices = {
            "value": {
                Input.SOURCE: source,
                Input.RESULTS: pieces[Buffer.RESULTS],
                Input.PARTNER: Cat(Cat(second, first) for first, second in pairs),
            },
            "scale": {
                Scale.SHARED: scale.replicate(width),
                Scale.SCALE: pieces[Buffer.SCALE],
                Scale.TANGENT: Cat(Cat(codes.negated(tangent), tangent) for tangent, _ in table),
            },
            "bias": {
                Bias.BIAS: bias,
                Bias.ROW_BIAS: norm.factors.data.bias.replicate(width),
                Bias.PAST: addend,
                Bias.SOURCE: source,
            },
            "factor": {
                Factor.SHARED: gain.replicate(width),
                Factor.FACTOR: pieces[Buffer.FACTOR],
                Factor.COSINE: Cat(cosine.replicate(2) for cosine in cosines),
            },
            "offset": {Offset.BIAS: bias, Offset.ADDEND: addend},
        }
        operands = {"tiny": register(m, tiny, "tiny"), "decay": register(m, decay, "decay")}
        for name, values in choices.items():
            chosen = choose(m, micro_op[name], values, f"chosen_{name}")
            if name in ("bias", "offset"):
                chosen = Mux(micro_op[f"has_{name}"], chosen, 0)
            operands[name] = reals_layout(width)(register(m, chosen, f"{name}_piece"))
        return operands

    def _share_scale(self, m: Module, norm: NormFactors, weigher: Weigher) -> tuple[Value, Value, Value]:
        """The shared scale, whether it is `tiny`, and the octaves by which the bias decays."""
        decay, merging = weigher.decays.data, self._micro_op.shared == Shared.DECAY
        octaves = wire(m, Mux(merging & ~decay.of_past, decay.octaves, 0), "block_decay")
        low = exact_log2(Multiplier.TINY_OCTAVES)
        scales = {
            Shared.ONE: codes.constant(1),
            Shared.MINUS_ONE: codes.constant(-1),
            Shared.CONSTANT: self._fields.constant,
            Shared.ROW_SCALE: norm.factors.data.scale,
            Shared.DECAY: (EXPONENT_BIAS - octaves[:low]).shift_left(MANTISSA_BITS)[:REAL_BITS],
        }
        scale = choose(m, self._micro_op.shared, scales, "shared_scale")
        return scale, octaves[low], Mux(merging & decay.of_past, decay.octaves, 0)

    def _delay_cosines(self, m: Module, cosines: list[Value]) -> Any:
        """They come with the tangents, and are needed late. A ring in RAM saves a register for each stage."""
        place, rotating = Signal(ceil_log2(LATE_READ)), self._micro_op.factor == Factor.COSINE
        m.submodules.cosines = ring = Ram(reals_layout(len(cosines)), 1 << len(place))
        with m.If(rotating & self._control.busy):
            m.d.sync += place.eq(place + 1)
        for port, stage in ((ring.write, FETCHED), (ring.read, LATE_READ)):
            m.d.comb += [
                port.enable.eq(self._valid[stage] & rotating),
                port.address.eq(place + FETCHED - stage),
            ]
        m.d.comb += ring.write.data.eq(Cat(cosines))
        return ring.read.data

    def _compute(self, m: Module, operands: dict[str, Any]) -> list[Signal]:
        definition, reals = Element(), []
        enable = wire(m, self._makes(Route.REALS, Route.HELD_SUMS, Route.MARKS, *_QUANTISED), "computing")
        for index in range(self._geometry.vector_elements):
            element: Any = Copy("disc_vector_element", definition)
            m.submodules[f"element_{index}"] = element
            for name, operand in operands.items():
                m.d.comb += getattr(element, name).eq(
                    operand if name in ("tiny", "decay") else operand[index]
                )
            m.d.comb += [element.enable.eq(enable), element.gelu.eq(self._micro_op.gelu)]
            reals.append(element.o)
        return reals

    def _quantise(self, m: Module, reals: list[Signal]) -> list[Any]:
        steps, stage = group_steps(self._geometry), self._operands_stage
        definition, enable = Quantiser(steps), delay(m, self._makes(*_QUANTISED), 1, "quantising", reset=True)
        groups, saturated = [], []

        def starts_group(stage: int) -> Value:
            return self._valid[stage] & (self._at[stage].piece[: exact_log2(steps)] == 0)

        for index, group in enumerate(in_groups(reals)):
            quantiser: Any = Copy("disc_vector_quantiser", definition)
            m.submodules[f"quantiser_{index}"] = quantiser
            m.d.comb += [port.eq(real) for port, real in zip(quantiser.i, group, strict=True)]
            m.d.comb += [
                quantiser.enable.eq(enable),
                quantiser.first.eq(starts_group(REALS)),
                quantiser.limit.eq(self._micro_op.limit),
            ]
            groups.append(quantiser.o)
            saturated.append(quantiser.saturated & self._at[stage].live[index])
        m.d.sync += self.saturations.eq(Mux(starts_group(stage) & enable, sum(saturated), 0))
        return groups

    def _gather_operands(self, m: Module, groups: list[Any]) -> Value:
        steps = group_steps(self._geometry)
        whole = Cat(Cat(gathered(m, Cat(each["values"]), steps, "values"), each.exponent) for each in groups)
        ends_group = self._at[self._operands_stage].piece[: exact_log2(steps)].all()
        return gathered(m, whole, self._geometry.vector_fold // steps, "groups", ends_group)

    def _gather_reals(self, m: Module, reals: list[Signal], copies: Any) -> Value:
        """Zero on the routes that make something else."""
        wanted = register(m, self._makes(Route.REALS, Route.HELD_SUMS), "gives_reals")
        made = Cat(codes.canonical(real, wanted) for real in reals)
        piece = wire(m, made | Mux(self._makes(Route.COPIES), copies, 0), "given_piece")
        return wire(m, gathered(m, piece, self._geometry.vector_fold, "given_pieces"), "given_reals")

    def _measure(self, m: Module, groups: list[Any], norm: NormFactors) -> None:
        moments = Moments(self._geometry)
        self._place(m, "moments", moments, *_MEASURED)
        m.d.comb += [port.eq(group) for port, group in zip(moments.groups, groups, strict=True)]
        m.d.comb += [
            moments.valid.eq(self._valid[self._operands_stage] & self._makes(*_MEASURED)),
            moments.position.eq(self._at[self._operands_stage]),
            moments.first.eq(self._fields.first),
            norm.valid.eq(moments.complete & self._fields.last),
            norm.uncentred.eq(self._fields.uncentred),
            norm.row.eq(moments.row),
            norm.total.eq(moments.total),
            norm.squares.eq(moments.squares),
            norm.scale.eq(self._fields.constant),
            norm.inverse_width.eq(self._fields.inverse_width),
            norm.epsilon.eq(self._fields.epsilon),
        ]

    def _weigh(self, m: Module, weigher: Weigher) -> None:
        m.d.comb += [
            weigher.valid.eq(self._control.ends_word(FETCHED) & self._makes(Route.STATES)),
            weigher.row.eq(self._at[FETCHED].row),
            weigher.held_row.eq(self._control.current.held_row),
            weigher.first.eq(self._fields.first),
            weigher.last.eq(self._fields.last),
            weigher.log_threshold.eq(self._fields.log_threshold),
            weigher.lower.eq(self._fields.octaves),
            weigher.block.eq(self.block_state.data),
        ]

    def _build_masks(self, m: Module, pieces: dict[Buffer, Value], weigher: Weigher) -> Value:
        mask_builder = MaskBuilder(self._geometry.vector_elements)
        self._place(m, "mask_builder", mask_builder, Route.MASKS)
        scores = Mux(self._micro_op.value == Input.RESULTS, pieces[Buffer.RESULTS], pieces[Buffer.SOURCE])
        m.d.comb += [mask_builder.scores.eq(scores), mask_builder.cutoff.eq(weigher.cutoffs.data)]
        return gathered(m, mask_builder.mask, self._geometry.vector_fold, "mask_bits")

    def _select(self, m: Module, differences: list[Signal]) -> TokenSelector:
        selector = TokenSelector(self._geometry)
        selecting = wire(m, self._makes(Route.MARKS, Route.INDICES), "selecting")  # `list` starts at READ
        m.submodules.selector = EnableInserter(selecting)(selector)
        listing = self._makes(Route.INDICES)
        m.d.comb += [port.eq(real) for port, real in zip(selector.differences, differences, strict=True)]
        m.d.comb += [
            selector.valid.eq(Mux(listing, self._valid[READ], self._valid[REALS] & self._makes(Route.MARKS))),
            selector.position.eq(Mux(listing, self._at[READ], self._at[REALS])),
            selector.threshold.eq(self._fields.constant),
            selector.first.eq(self._fields.first),
            selector.listing.eq(listing),
            selector.moved.eq(self._fields.moved),
            selector.base.eq(self._control.current.address),
            self.selected.eq(selector.found & self._fields.moved),
        ]
        return selector

    def _write(self, m: Module, reals: Value, words: dict[Route, Value], found: Any) -> None:
        """A command's words go to consecutive addresses."""
        control, out, held = self._control, self.out, self.held_sums
        last = last_stages(self._geometry)

        def due(route: Route) -> Value:
            return self._makes(route) & control.ends_word(last[route])

        exports = self._makes(Route.STATES) & self._fields.export & control.ends_word(FETCHED)
        plain = (Route.REALS, Route.OPERANDS, Route.COPIES, Route.MASKS)
        written = Signal(max(len(out.address), ROW_COUNT_BITS), reset_less=True)
        following = wire(m, (written + (out.enable | held.enable))[: len(written)], "written_next")
        m.d.sync += written.eq(Mux(control.busy, following, 0))
        with m.If(self._makes(Route.INDICES)):
            m.d.sync += self.count.eq(following)
        others = (Mux(self._makes(route), word, 0) for route, word in words.items())
        m.d.comb += [
            out.enable.eq(Cat(*map(due, plain), exports, found).any()),
            out.part.eq(control.current.part.out),
            out.address.eq(written),
            out.data.eq(tree([reals, *others], operator.or_)),
            held.enable.eq(due(Route.HELD_SUMS)),
            Cat(held.part, held.address).eq(control.current.address + written),
            held.data.eq(reals),
        ]
