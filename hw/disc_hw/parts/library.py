"""One Verilog definition for a module that is placed many times.

Amaranth writes out every submodule separately. A `Copy` is an instance of a definition that the
`Library`, which stands in for the platform, converts once.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from amaranth import ClockSignal, Fragment, Instance, ResetSignal, Value
from amaranth.back import verilog
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from disc_hw.parts.tidying import tidy_modules


class Library:
    """Collects the Verilog of a design, by module name. Definitions are converted on threads, since each
    conversion ends by waiting for a Yosys process.
    """

    def __init__(self) -> None:
        self.written: dict[str, str] = {}
        """Modules that are given as Verilog."""
        self._conversions: dict[str, Future[dict[str, str]]] = {}

    @property
    def sources(self) -> dict[str, str]:
        sources = dict(self.written)
        for conversion in self._conversions.values():
            assert not conversion.result().keys() & sources.keys(), "two modules have one name"
            sources |= conversion.result()
        return sources

    def define(self, name: str, component: wiring.Component, separator: str = "__") -> None:
        """`separator` joins the parts of a port's name."""
        if name in self._conversions:
            return
        ports: Any = [
            (port, value, PortDirection.Input if is_input else PortDirection.Output)
            for is_input, port, value in flat_ports(component, separator)
        ]
        fragment: Any = Fragment.get(component, self)
        thread = ThreadPoolExecutor(1)
        self._conversions[name] = thread.submit(_convert, fragment, name, ports)
        thread.shutdown(wait=False)


def _convert(fragment: Any, name: str, ports: Any) -> dict[str, str]:
    text = verilog.convert(fragment, name=name, ports=ports, emit_src=False, strip_internal_attrs=True)
    return tidy_modules(text, name, fragment)


def flat_ports(interface: Any, separator: str) -> list[tuple[bool, str, Value]]:
    """For each port, whether it is an input, its name in Verilog, and its value."""
    return [
        (member.flow == wiring.In, separator.join(map(str, path)), Value.cast(value))
        for path, member, value in interface.signature.flatten(interface)
    ]


class Copy(wiring.Component):
    """An instance of `definition`, with its ports. `name` must stand for one definition in a design."""

    def __init__(self, name: str, definition: wiring.Component, reset: Value | None = None) -> None:
        self._name = name
        self._reset = ResetSignal() if reset is None else reset
        self._definition = definition
        super().__init__(definition.signature)

    def elaborate(self, platform: Library) -> Instance:
        platform.define(self._name, self._definition)
        ports = [("i" if is_input else "o", name, value) for is_input, name, value in flat_ports(self, "__")]
        return Instance(self._name, ("i", "clk", ClockSignal()), ("i", "rst", self._reset), *ports)
