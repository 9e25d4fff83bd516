"""The `rtl` and `board` backends: compile the graph, and run it on the simulated design or on a board."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from disc import host
from disc.compiler import Compiled, compile_graph, pairing_pays
from disc.config import Config
from disc.device import Device, DeviceOptions, Probed, open_device
from disc.device.driver import Driver
from disc.device.image import conditioning_segments, tensor_segment
from disc.device.layers import Layers
from disc.errors import UserError
from disc.isa.registers import side_by_side
from disc.numbers.differences import mean_width
from disc.numbers.formats import Floats, Integers
from disc.operators import PATCHES, Linear, Operator, Step, limits, unneeded, work
from disc.operators.backend import Alone, Branch, Group, Observer, Pass, Turn
from disc.operators.pass_order import PassOrder
from disc.operators.profile import Profile
from disc.quantisation.parameters import QuantisedGraph

_NO_ROWS = np.zeros(0, np.int64)


class RtlBackend:
    """Each branch or pair has a device of its own, so that they can be simulated side by side.

    If the options name a port, the devices are shares of the board there, and take turns.
    """

    def __init__(
        self, quantised: QuantisedGraph, config: Config, device_options: DeviceOptions | None = None
    ) -> None:
        self._quantised, self._config = quantised, config
        self._options = device_options or DeviceOptions()
        if self._options.free_traffic:
            raise UserError("only the cycle model has free_traffic; leave it out, or use disc estimate")
        self.concurrent = self._options.waveform is None and self._options.port is None

    def pairs(self, tokens: int, inputs: Mapping[str, Floats]) -> bool:
        return pairing_pays(self._quantised, self._config, tokens, inputs, self._options.memory)

    def open(
        self, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], observer: Observer | None = None
    ) -> Branch:
        return Alone(self.open_group(tokens, [inputs], steps, observer))

    def open_group(
        self, tokens: int, inputs: Sequence[Mapping[str, Floats]], steps: set[Step], observer: Observer | None
    ) -> Group:
        quantised, observers, compiled = self._quantised, (observer, None), []
        for own, watcher in zip(inputs, observers, strict=False):
            limits.check(quantised.graph, tokens, own, steps, memory=0)
            row_counts, keep = work.row_counts(quantised.graph, tokens, own), watcher is not None
            paired, dram = len(inputs) == 2, self._options.memory
            compiled.append(
                compile_graph(quantised, self._config, row_counts, steps, keep, paired, dram=dram)
            )
        *offsets, size = accumulate((each.memory_bytes for each in compiled), initial=0)
        host.check_memory(size, f"{tokens:,} tokens")
        device = open_device("board" if self._options.port else "rtl", self._config, size, self._options)
        try:
            members = zip(compiled, offsets, inputs, observers, strict=False)
            return _DeviceGroup(device, self._config, [_Member(quantised, device, *each) for each in members])
        except BaseException:
            device.close()
            raise


class _DeviceGroup:
    def __init__(self, device: Device, config: Config, members: list["_Member"]) -> None:
        self._device, self._cores, self._members = device, config.cores, members
        paired = members[0].compiled.paired
        self._teams = np.array([paired and config.team_and_rank(core)[0] for core in range(config.cores)])
        self._set_up = members[0].compiled.setup is None

    def forward(self, turns: Sequence[Turn], step: Step) -> list[Pass]:
        members, counters = self._members, [Counter[str]() for _ in self._members]
        profiles: list[dict[Profile, float]] = [{} for _ in members]

        def run(job: Step | None) -> None:
            jobs = {member.driver: member.compiled.places[job] for member in members}
            shares = side_by_side(members[0].driver.run_together(jobs), self._cores)
            for total, own in zip(counters, shares, strict=True):
                total.update(own)
            if isinstance(self._device, Probed) and (counts := self._device.instruction_counts()):
                for team, compiled in enumerate(member.compiled for member in members):
                    own = np.flatnonzero(self._teams == team)
                    profiles[team][Layers(compiled.code[job]).counted(counts, own)] = 1

        for member, turn in zip(members, turns, strict=True):
            member.prepare(*turn, step)
        if not self._set_up:
            run(None)
            members[0].observe_setup()
            self._set_up = True
        run(step)
        return [
            replace(member.collect(step, own), profiles=profile)
            for member, own, profile in zip(members, counters, profiles, strict=True)
        ]

    def close(self) -> None:
        self._device.close()


class _Member:
    """One branch's share of a device."""

    def __init__(
        self,
        quantised: QuantisedGraph,
        device: Device,
        compiled: Compiled,
        offset: int,
        inputs: Mapping[str, Floats],
        observer: Observer | None,
    ) -> None:
        self._quantised, self.compiled, self._observer = quantised, compiled, observer
        self._tokens = compiled.tensors[PATCHES].rows
        self._order = PassOrder(quantised.graph, self._tokens, set(compiled.programs))
        self._carried = compiled.last_inputs()
        self._last_inputs: dict[str, NDArray[np.int16]] = {}
        self.driver = Driver(device, compiled, offset)
        self.driver.put(tensor_segment(quantised, compiled, *each) for each in inputs.items())

    def prepare(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> None:
        quantised, compiled = self._quantised, self.compiled
        self._order.admit(patches, conditioning, step)
        self.driver.put([tensor_segment(quantised, compiled, PATCHES, patches)])
        self.driver.put(conditioning_segments(quantised, compiled, conditioning))

    def observe_setup(self) -> None:
        self._observe(None, self._quantised.graph.setup, _NO_ROWS)

    def collect(self, step: Step, counters: Counter[str]) -> Pass:
        body, reused = self._quantised.graph.body, _NO_ROWS
        if selection := self.compiled.code[step].schedule.job.selection:
            length = selection.reused.rows - counters["tokens_selected"]
            reused = self.driver.get_list(selection.reused, length)
        self._observe(step, body, reused)
        output = self._result(step, body[-1], reused)[0].astype(np.float32)
        tokens, widths = self._tokens - len(reused), self._widths(step, reused)
        return Pass(output, tokens, counters["pairs_kept"], counters["saturations"], dict(counters), widths)

    def _widths(self, step: Step, reused: Integers) -> dict[str, float]:
        """The counters do not tell the layers apart, so the host follows each one's last input.

        It reads only the rows that have changed, and those once for all layers that share them.
        """
        graph, widths = self._quantised.graph, {}
        running = self._carried.keys() - unneeded(graph, step)
        fresh: dict[tuple[str, bool], NDArray[np.int16]] = {}
        for layer in (each for each in graph.of(Linear) if each.name in running):
            matrix, source = self._carried[layer.name], (layer.source, layer.skips_reused)
            rows = _computed(layer, matrix.rows, reused)
            if source not in fresh:
                fresh[source] = self.driver.get(matrix, rows).astype(np.int16)
            last = self._last_inputs.setdefault(layer.name, np.zeros((matrix.rows, matrix.width), np.int16))
            widths[layer.name], last[rows] = mean_width(fresh[source] - last[rows]), fresh[source]
        return widths

    def _result(self, job: Step | None, operator: Operator, reused: Integers) -> tuple[np.ndarray, Integers]:
        matrix = self.compiled.code[job].schedule.job.results[operator.name]
        rows = _computed(operator, matrix.rows, reused)
        return self._quantised.encodings[operator.name].to_model(self.driver.get(matrix, rows)), rows

    def _observe(self, job: Step | None, operators: Sequence[Operator], reused: Integers) -> None:
        if self._observer:
            for operator in operators:
                if operator.name in self.compiled.code[job].schedule.job.results:
                    self._observer(operator.name, *self._result(job, operator, reused))


def _computed(operator: Operator, rows: int, reused: Integers) -> Integers:
    return np.delete(np.arange(rows), reused if operator.skips_reused else _NO_ROWS)
