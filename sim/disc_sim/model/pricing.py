"""The cost of each command of a job."""

import math
from copy import copy
from fractions import Fraction
from statistics import fmean

from disc.config import Config
from disc.device import DeviceOptions
from disc.isa import costs
from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS, INSTRUCTION_BYTES, PLANES
from disc.isa.instructions import Traffic
from disc.isa.sharers import ranks as sharing_ranks
from disc.numbers.formats import GROUP, ceil_div, round_up
from disc_hw import axi
from disc_hw.dma.cutter import BeatRing
from disc_sim.model import attention, events, latencies
from disc_sim.model.code import ARRAY, LOAD, VECTOR, Command
from disc_sim.model.contents import Contents
from disc_sim.model.cost import Cost, Counts, counts
from disc_sim.model.slices import Pace, pace_of_slices
from disc_sim.model.sparsity import Sparsity

_TILES_APART = 37  # of two cores, in the sample of masks; it shares no factor with the sample's size


class Pricing:
    """For one job. It sees the commands in program order, and so knows what the buffers hold.

    `selected` is the share of the tokens that CTR finds to have moved.
    """

    def __init__(
        self,
        config: Config,
        memory: DeviceOptions,
        contents: Contents,
        selected: Fraction,
        sparsity: Sparsity,
    ) -> None:
        self._config, self._contents = config, contents
        self._bus_bytes, self._beat_cycles = config.bus_bytes, memory.beat_cycles
        self._free_traffic, self._line_bytes = (
            memory.free_traffic,
            max(memory.memory.line_bytes, config.bus_bytes),
        )
        self._selected, self._sparsity = selected, sparsity
        self._words = costs.word_sizes(config.geometry)
        self._ring_slots = BeatRing.for_reading(config.bus_bytes, max(self._words.values())).slots
        self._paces: dict[tuple[str | None, int, int], Pace] = {}
        self._sliced_layer: str | None = None
        self.listed = 0
        """The length of the last list."""
        self.attention = attention.AttentionCosts(config.geometry, contents, sparsity)

    def for_a_core(self, rank: int, skips_iterations: bool) -> "Pricing":
        """One with a state of its own. It shares the costs that have been worked out."""
        own = copy(self)
        own.attention = copy(self.attention)
        own.attention.samples_masks, own.attention.tile = skips_iterations, rank * _TILES_APART
        return own

    def of(self, command: Command, rows: int, address: int, sharers: int) -> Cost:
        unit, definition = command.unit, command.definition
        if unit == ARRAY:
            if definition in attention.PRODUCTS:
                return self.attention.of(command, rows)
            self.attention.interrupt()
            if definition is isa.SLICED:
                return self._sliced(command, rows)
            assert definition is isa.MATMUL, f"the cycle model has no instruction {definition.name}"
        elif definition is isa.LIST:
            return self._list(command, rows, address)
        elif definition in attention.LOADS:
            self.attention.load(command, rows, address)
        elif definition is isa.LOAD_PREVIOUS:
            layer = self._contents.layer(address)
            self._sliced_layer = layer if layer in self._sparsity.slices else None
        key = (
            rows,
            address % self._line_bytes,
            address >= isa.SCRATCHPAD and self._config.scratchpad_bytes > 0,
            sharers,
        )
        if (cost := command.costs.get(key)) is None:
            if unit == ARRAY:
                cost = self._matmul(command, rows)
            else:
                cost = self._vector(command, rows) if unit == VECTOR else self._transfer(command, *key)
            command.costs[key] = cost
        return cost

    def of_fetch(self, program: int) -> Cost:
        """Of a line of the instruction cache, for the program at that address."""
        size = FETCH_INSTRUCTIONS * INSTRUCTION_BYTES
        beats, offsets = ceil_div(size, self._bus_bytes), range(program, program + self._line_bytes, size)
        lines = fmean(round_up(each % self._line_bytes + size, self._line_bytes) for each in offsets)
        on_bus, moved = (beats - 1) * self._beat_cycles + 1, beats * self._bus_bytes
        added = counts(read_bytes=moved, overfetch_bytes=lines - moved)
        return Cost(
            max(FETCH_INSTRUCTIONS, on_bus), added, 1, external_bytes=lines, port_cycles=on_bus, beats=beats
        )

    def _transfer(self, command: Command, rows: int, offset: int, shared: bool, sharers: int) -> Cost:
        fields, bus = command.fields, self._bus_bytes
        if (traffic := Traffic(fields["traffic"])) in self._free_traffic:
            return Cost(1, bursts=1)
        beat_cycles = 1 if shared else self._beat_cycles
        size, stride = fields["row_bytes"], fields["stride"]
        if fields["joined"]:
            rows, size = 1, rows * stride
        # One of the cores that share a read makes it, and each is taken to make its part.
        own = 1 if shared else 1 / len(sharing_ranks(sharers, 0))
        starts = range(offset, offset + rows * stride, stride)
        row = costs.row_cost(self._config.geometry, bus, command.definition, size, starts)
        words, beats, on_bus = row.words, row.beats, row.beats * beat_cycles
        # A burst also ends at each multiple of its largest size, which a row meets by chance.
        bursts = round(rows * (1 + (beats - 1) / min(axi.MAX_BURST_BEATS, isa.PAGE_BYTES // bus)))
        cycles, moved = row.cycles(beat_cycles), rows * row.bytes
        direction = "read_bytes" if command.unit == LOAD else "written_bytes"
        counted = ["scratchpad_bytes"] if shared else [direction, f"{traffic.name.lower()}_bytes"]
        in_lines = costs.row_cost(self._config.geometry, self._line_bytes, command.definition, size, starts)
        lines = moved if shared else rows * in_lines.bytes
        added = counts(
            overfetch_bytes=(lines - moved) * own,
            **dict.fromkeys(counted, moved * own),
            **events.of_transfer(command.definition, rows * size),
        )
        cost = Cost(cycles * rows / bursts, added, bursts)
        if not shared:
            # A core also holds the port while it cuts or gathers words, but for what its ring takes ahead.
            holding = max(on_bus, words * (1 - self._ring_slots / 2 / beats))
            cost = cost._replace(
                external_bytes=own * lines / bursts,
                port_cycles=holding * rows / bursts,
                beats=rows * beats / bursts,
                sharers=sharers,
            )
        last_beat = on_bus - beat_cycles + 1
        if command.unit == LOAD:  # the words of the last beat follow it, and the ring takes beats ahead
            last_word = max(words, last_beat + math.ceil(words / beats) - 1)
            early = cycles - max(last_beat, words - self._ring_slots * words / beats)
            return cost._replace(tail=last_word - cycles, early=early)
        last_beat = max(words, last_beat + min(math.ceil(bus / self._words[command.definition]), words) - 1)
        return cost._replace(tail=last_beat - cycles, early=max(cycles - last_beat, 0))

    def _vector(self, command: Command, rows: int) -> Cost:
        groups = max(command.fields["groups"], 1)  # `weigh` and `list` have none
        words = costs.vector_cycles(self._config.geometry, rows, groups * GROUP)
        added = events.of_vector(rows * groups * GROUP, len(command.reads) + len(command.writes))
        return Cost(
            words + latencies.of_vector(self._config.geometry, command.definition, command.fields),
            counts(**added),
        )

    def _list(self, command: Command, rows: int, first: int) -> Cost:
        """The computed tokens are taken to be spread evenly."""
        before, after = (math.floor(row * self._selected) for row in (first, first + rows))
        moved = command.fields["moved"]
        self.listed = after - before if moved else rows - (after - before)
        return Cost(self._vector(command, rows).cycles, counts(tokens_selected=self.listed * moved))

    def _matmul(self, command: Command, rows: int) -> Cost:
        working = costs.matmul_cycles(rows, command.fields["slots"], command.fields["chunks"])
        begun = rows * command.fields["slots"] * command.fields["first"]
        added = events.of_matmul(self._config.geometry, working, rows, begun)
        return Cost(working + latencies.MATMUL, self._dense_counts(command, rows * PLANES, working, added))

    def _sliced(self, command: Command, rows: int) -> Cost:
        layer, slots, chunks = self._sliced_layer, command.fields["slots"], command.fields["chunks"]
        if (key := (layer, rows, slots)) not in self._paces:
            self._paces[key] = pace_of_slices(
                self._sparsity.word_slices(layer, rows, self._config.width), slots
            )
        pace = self._paces[key]
        working, visits = pace.working * chunks, slots * chunks
        added = events.of_sliced(
            self._config.geometry, rows * chunks, pace.slices * visits, working, pace.runs * visits
        )
        return Cost(
            pace.cycles * chunks + latencies.of_sliced(self._config.geometry),
            self._dense_counts(command, pace.slices, working, added),
        )

    def _dense_counts(
        self, command: Command, slices: float, working: float, others: dict[str, float]
    ) -> Counts:
        """`slices` are those of each chunk."""
        fields = command.fields
        columns, depth = fields["slots"] * self._config.lanes, fields["chunks"] * self._config.width
        useful = slices * (columns - fields["spare_lanes"]) * (depth - fields["spare_width"])
        return counts(working=working, useful=useful, padding=slices * columns * depth - useful, **others)
