"""One Verilog definition for a module that is placed many times.

Amaranth writes out every submodule separately. A `Copy` is an instance of a definition that the
`Library`, which stands in for the platform, converts once.
"""

from typing import Any

from amaranth import ClockSignal, Instance, ResetSignal, Value
from amaranth.back import verilog
from amaranth.lib import wiring


class Library:
    """Collects the Verilog of a design, by module name."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}

    def define(self, name: str, component: wiring.Component, ports: Any = None) -> None:
        if name not in self.sources:
            self.sources[name] = verilog.convert(
                component, name=name, platform=self, ports=ports, emit_src=False, strip_internal_attrs=True
            )


class Copy(wiring.Component):
    """An instance of `definition`, with its ports. `name` must stand for one definition in a design."""

    def __init__(self, name: str, definition: wiring.Component) -> None:
        self._name = name
        self._definition = definition
        super().__init__(definition.signature)

    def elaborate(self, platform: Library) -> Instance:
        platform.define(self._name, self._definition)
        ports = [
            ("i" if member.flow == wiring.In else "o", "__".join(map(str, path)), Value.cast(value))
            for path, member, value in self.signature.flatten(self)
        ]
        return Instance(self._name, ("i", "clk", ClockSignal()), ("i", "rst", ResetSignal()), *ports)
