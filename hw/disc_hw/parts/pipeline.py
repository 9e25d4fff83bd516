"""Pipeline registers."""

from typing import Any

from amaranth import Module, Signal, Value


def register(m: Module, value: Any, name: str, enable: Value | None = None) -> Any:
    """`value` a cycle later; it holds while `enable` is low. For data: it has no reset."""
    held: Any = Signal(value.shape(), name=name, reset_less=True)
    with m.If(1 if enable is None else enable):
        m.d.sync += held.eq(value)
    return held


def delay(m: Module, value: Any, cycles: int, name: str, *, reset: bool = False, enable: Any = 1) -> Any:
    """`value`, `cycles` later; as `register`. Whatever says that data is valid needs `reset`."""
    for cycle in range(cycles):
        held: Any = Signal(value.shape(), name=f"{name}_{cycle + 1}", reset_less=not reset)
        with m.If(enable):
            m.d.sync += held.eq(value)
        value = held
    return value


def wire(m: Module, value: Any, name: str) -> Any:
    """`value` under a name. Amaranth repeats an expression's logic at every use; a wire shares it."""
    named: Any = Signal(value.shape(), name=name)
    m.d.comb += named.eq(value)
    return named
