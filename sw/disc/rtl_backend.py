"""The `rtl` and `board` backends: compile the graph, and run it on the simulated design or on a board."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from disc import limits, work
from disc.backend import Branch, Observer, Pass
from disc.compiler import Compiled, compile_graph
from disc.compiler.program import result_matrix
from disc.config import Config
from disc.device import DeviceOptions, open_device
from disc.differences import mean_width
from disc.driver import Driver
from disc.numbers.formats import Floats, Integers
from disc.operators import PATCHES, Operator, SelectTokens, Step, unneeded
from disc.quantisation.parameters import QuantisedGraph


class RtlBackend:
    """Each branch has a device of its own, so that branches can be simulated side by side.

    If the options name a port, the devices are shares of the board there, and take turns.

    With `always_differential`, the compiler does not weigh FMDQ's traffic against its saving.
    """

    def __init__(
        self,
        quantised: QuantisedGraph,
        config: Config,
        device_options: DeviceOptions | None = None,
        always_differential: bool = False,
    ) -> None:
        self._quantised, self._config = quantised, config
        self._options = device_options or DeviceOptions()
        self._always_differential = always_differential
        self.concurrent = self._options.waveform is None and self._options.port is None

    def open(
        self, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], observer: Observer | None = None
    ) -> Branch:
        graph = self._quantised.graph
        limits.check(graph, tokens, inputs, steps, memory=0)
        heights = work.heights(graph, tokens, inputs)
        compiled = compile_graph(
            self._quantised, self._config, heights, steps, observer is not None, self._always_differential
        )
        limits.check_memory(compiled.memory_bytes, f"{tokens:,} tokens")
        return _DeviceBranch(self._quantised, self._config, self._options, compiled, inputs, observer)


class _DeviceBranch:
    def __init__(
        self,
        quantised: QuantisedGraph,
        config: Config,
        options: DeviceOptions,
        compiled: Compiled,
        inputs: Mapping[str, Floats],
        observer: Observer | None,
    ) -> None:
        self._quantised, self._compiled, self._observer = quantised, compiled, observer
        self._layout = compiled.layout
        self._tokens = self._layout.tensors[PATCHES].rows
        self._setup = compiled.setup
        self._order = limits.PassOrder(quantised.graph, self._tokens, set(compiled.programs))
        self._device = open_device("board" if options.port else "rtl", config, compiled.memory_bytes, options)
        try:
            self._driver = Driver(self._device, compiled)
            for name, values in inputs.items():
                self._put_input(name, values)
        except BaseException:
            self._device.close()
            raise

    def forward(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> Pass:
        self._order.admit(patches, conditioning, step)
        graph, counters = self._quantised.graph, Counter[str]()
        if self._setup is not None:
            counters.update(self._driver.run(self._setup))
            self._observe(graph.setup, Step(), None)
            self._setup = None

        self._put_input(PATCHES, patches)
        for name, rows in self._quantised.conditioning(conditioning).items():
            self._driver.put(self._layout.columns[name], rows)
        carried = [op for op in graph.body if op.name in self._layout.carried.keys() - unneeded(graph, step)]
        before = [self._carried_input(operator) for operator in carried]
        counters.update(self._driver.run(self._compiled.programs[step]))

        computed = None
        if step.tokens == "reuse" and (selection := self._layout.selection):
            computed = self._driver.get_list(selection.computed, counters["tokens_selected"])
        self._observe(graph.body, step, computed)
        output = self._result(graph.body[-1], step, computed)[0].astype(np.float32)
        tokens = 0 if step.forecast else self._tokens if computed is None else len(computed)
        widths = {}
        for operator, earlier in zip(carried, before, strict=True):
            rows = computed if computed is not None and operator.skips_reused else slice(None)
            widths[operator.name] = mean_width((self._carried_input(operator) - earlier)[rows])
        return Pass(output, tokens, counters["pairs_kept"], counters["saturations"], dict(counters), widths)

    def close(self) -> None:
        self._device.close()

    def _put_input(self, name: str, values: Floats) -> None:
        self._driver.put(self._layout.tensors[name], self._quantised.encodings[name].to_device(values))

    def _carried_input(self, operator: Operator) -> Floats:
        """Read for the report alone: the device's counters do not tell the layers apart."""
        matrix = self._layout.carried[operator.name].operands
        return self._driver.get(matrix, np.arange(matrix.rows))

    def _result(
        self, operator: Operator, step: Step, computed: Integers | None
    ) -> tuple[np.ndarray, Integers]:
        matrix = result_matrix(self._quantised, self._layout, step, operator.name)
        rows = computed if computed is not None and operator.skips_reused else np.arange(matrix.rows)
        return self._quantised.encodings[operator.name].to_model(self._driver.get(matrix, rows)), rows

    def _observe(self, operators: Sequence[Operator], step: Step, computed: Integers | None) -> None:
        if self._observer:
            skipped = unneeded(self._quantised.graph, step)
            for operator in operators:
                if not isinstance(operator, SelectTokens) and operator.name not in skipped:
                    self._observer(operator.name, *self._result(operator, step, computed))
