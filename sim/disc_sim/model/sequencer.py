"""Running a program for its time alone. Twin: `disc_hw.control.sequencer.Sequencer`."""

from collections import defaultdict

import numpy as np

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS
from disc_sim.model.attribution import Entry, counted, layer_ends
from disc_sim.model.causes import Stretch, by_phase, time_counters, weights_at
from disc_sim.model.code import ARRAY, UNITS, VECTOR, Code, Repeats
from disc_sim.model.cores import CoreRun
from disc_sim.model.coupled import batch_of
from disc_sim.model.latencies import AROUND_A_JOB
from disc_sim.model.loops import Loop, Mark
from disc_sim.model.pricing import Pricing
from disc_sim.model.queues import Queues
from disc_sim.scalars import share

_FETCH_TO_EXECUTE = 4
_REGISTER = 2**isa.ADDRESS_BITS - 1
_MULTIPLICAND = 2**isa.MULTIPLICAND_BITS - 1
_MEASURED_BLOCKS = 4  # each lies differently in the instruction cache
_LONG_BLOCK = 2_000  # commands, beside which that no longer matters
_VERY_LONG_BLOCK = 6_000  # and beside which it does not matter what came before


class Job:
    """One core's way through a program. Unless `extrapolating`, it follows every iteration of a loop."""

    def __init__(
        self,
        code: Code,
        pricing: Pricing,
        config: Config,
        queues: Queues,
        rank: int,
        extrapolating: bool,
    ) -> None:
        self._code, self._pricing, self._config, self._extrapolating = code, pricing, config, extrapolating
        self._queues, self._rank = queues, rank
        self._now: float = 0
        self._position = self._commands = self._alignment = 0
        self._registers = [0] * isa.REGISTERS
        self._log: list[Entry] = []
        self._queued: list[list[int]] = [[] for _ in UNITS]  # the commands' positions
        self._bursts: list[int] = []  # of each entry in the log
        self._syncs: list[int] = []
        self._fetched = pricing.of_fetch(code.address)
        self._lines = [-1] * (config.geometry.cached_instructions // FETCH_INSTRUCTIONS)
        self._table_line = -1
        self._margins: list[int] = []
        self._loops: dict[int, Loop] = defaultdict(Loop)
        self._shares: set[tuple[int, int, int]] = set()
        self._stretches: list[Stretch] = []

    def run(self, blocks_alike: bool, measured: dict[Repeats, int]) -> CoreRun:
        """If `blocks_alike`, a few stand for the rest. The first core puts how many in `measured`."""
        self._queues.working = self._code.working.mean(1).tolist()
        for repeats in self._code.repeats if blocks_alike else ():
            if repeats.count > 1 + _MEASURED_BLOCKS:
                self._run_blocks(repeats, measured)
        self._run_to(-1)
        queues = self._queues
        end = (
            max(self._now, *map(queues.emptied, range(len(UNITS))), *queues.releases[-1:]) + 1 + AROUND_A_JOB
        )
        layers, stretches = self._code.layers, self._stretches
        found, moved = counted(layers, self._log, stretches)
        ends = [
            layer_ends(layers, positions, queues.ends(unit)) for unit, positions in enumerate(self._queued)
        ]
        found |= time_counters(queues.intervals, stretches, end, ends[ARRAY], np.max(ends, 0))
        last_layers = layers.at(np.array([*self._syncs, self._position]) - 1)
        arrivals = np.array(queues.arrivals)
        waits = (queues.releases - arrivals) * weights_at(arrivals, stretches)
        found["sync_waits"] = layers.summed(np.array(self._syncs) - 1, waits)
        events = 1 + np.array(self._bursts) // batch_of(self._config)
        weights = weights_at(np.array([each[0] for each in self._log]), stretches)
        effort = int(events.sum()), float(events @ weights)
        phases = by_phase(queues.releases, end, stretches, queues.transfers)
        return CoreRun(found, moved, layers.at(list(moved)), last_layers, *phases, *effort)

    def _run_blocks(self, repeats: Repeats, agreed: dict[Repeats, int]) -> None:
        self._run_to(repeats.start)
        before = self._mark()
        self._run_to(repeats.start + repeats.length)
        first, commands = self._mark(), self._commands - before.commands
        further = _MEASURED_BLOCKS if commands <= _LONG_BLOCK else int(commands <= _VERY_LONG_BLOCK)
        measured = agreed.setdefault(repeats, further)
        self._run_to(self._position + measured * repeats.length)
        skipped = repeats.count - 1 - measured
        self._repeat(first if measured else before, skipped / max(measured, 1))
        self._position += skipped * repeats.length

    def _run_to(self, stop: int) -> None:
        code, queues, pricing, margins = self._code, self._queues, self._pricing, self._margins
        registers, log, queued, lines = self._registers, self._log, self._queued, self._lines
        now, position, line, bus_bytes = self._now, self._position, -1, self._config.bus_bytes
        layer_end = 0
        while position != stop:
            if position >= layer_end:  # no branch leads back into an earlier layer
                queues.layer, layer_end = code.layer_at(position)
            if position // FETCH_INSTRUCTIONS != line:
                line = position // FETCH_INSTRUCTIONS
                if lines[line % len(lines)] != line:
                    lines[line % len(lines)], now = line, self._fetch(now, position)
            definition, a, b, result, factor, constant, command = code[position]
            now += _FETCH_TO_EXECUTE
            position += 1
            if command:
                cost = pricing.of(command, registers[a], registers[b], registers[result])
                now = queues.push(now, command, cost)
                log.append((now, position - 1, cost.counts))
                self._bursts.append(cost.bursts)
                queued[command.unit].append(position - 1)
                self._commands += 1
                self._alignment += registers[b] if definition is isa.LOAD_KEYS else registers[b] % bus_bytes
            elif definition is isa.COMPUTE:
                value = (registers[a] & _MULTIPLICAND) * factor + registers[b] + constant
                registers[result] = value & _REGISTER
            elif definition is isa.BRANCH:
                margins.append(registers[a] - registers[b])
                if margins[-1] < 0:
                    if constant < position and self._extrapolating:
                        self._now = now
                        self._extrapolate(self._loops[position])
                    position = constant
                elif constant < position:
                    self._loops.pop(position, None)
            elif definition is isa.LIMIT:
                difference = registers[a] - registers[b] & _REGISTER
                margins.append(difference - constant)
                registers[result] = min(difference, constant)
            elif definition is isa.BARRIER:
                queues.barrier(constant)
            elif definition is isa.COUNT:
                now, registers[result] = max(now, queues.emptied(VECTOR)), pricing.listed
                self._loops.clear()  # a count is not linear in the iteration
            elif definition is isa.LOOKUP:
                entry = registers[b] + constant
                if entry // FETCH_INSTRUCTIONS != self._table_line:
                    self._table_line, now = entry // FETCH_INSTRUCTIONS, self._fetch(now, position - 1)
                now, registers[result] = (
                    now + 1,
                    code.word(entry + pricing.attention.displacement) & _REGISTER,
                )
            elif definition is isa.RANK:
                registers[result] = self._rank * factor + registers[b] + constant & _REGISTER
            elif definition is isa.SHARE:
                registers[result] = share(registers[a], registers[b])
                if (found := (position, registers[a], registers[result])) not in self._shares:
                    self._shares.add(found)
                    self._loops.clear()  # nor is a share, unless it stays the same
            elif definition is isa.SYNC:
                now = queues.sync(now)
                self._syncs.append(position - 1)
            elif definition is isa.HALT:
                stop = position
            else:
                raise NotImplementedError(f"the cycle model has no instruction {definition.name}")
            now += 1
        self._now, self._position = now, position

    def _fetch(self, now: float, position: int) -> float:
        self._log.append((now, position, self._fetched.counts))
        self._bursts.append(1)
        return self._queues.fetch(now, self._fetched)

    def _mark(self) -> Mark:
        return Mark(self._now, self._commands, len(self._margins), self._alignment, self._registers[:])

    def _extrapolate(self, loop: Loop) -> None:
        skipped, marks = loop.ends_iteration(self._mark(), self._margins)
        if skipped:
            self._repeat(marks[0], skipped / (len(marks) - 1))
            for index, (before, after) in enumerate(zip(marks[-2].registers, self._registers, strict=True)):
                self._registers[index] = after + skipped * (after - before) & _REGISTER

    def _repeat(self, since: Mark, times: float) -> None:
        """Count all that followed a mark so many `times` more. The clock stays; the stretch gains weight."""
        self._stretches.append((since.now, self._now, 1 + times))
