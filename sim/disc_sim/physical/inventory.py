"""A device's RAMs, read from its gateware."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from amaranth import Fragment, Instance
from amaranth.lib import wiring

from disc.config import KIB, Config
from disc.host.garbage import uncollected
from disc.numbers.formats import ceil_div
from disc_hw.fabric.scratchpad import bank_count
from disc_hw.parts.library import Library
from disc_hw.top import Top

_Found = Counter[tuple[tuple[str, ...], int, int, int]]
"""How many there are of each path of submodules, depth, width and number of ports."""


class Ram(NamedTuple):
    kind: str
    """As in the technology's `KIND_pj_per_byte`."""
    words: int
    bits: int
    copies: float
    ports: int = 2
    """Two are one for reading and one for writing."""

    @property
    def bytes(self) -> float:
        return self.copies * self.words * self.bits / 8


def rams(config: Config) -> list[Ram]:
    """Read-only tables are logic, and are not among them."""
    # The fabric of many cores takes seconds to elaborate, so two stand for all.
    few = replace(
        config, cores=min(config.cores, 2), ports=None, scratchpad=min(config.scratchpad_bytes, 64 * KIB)
    )
    found = []
    for ram in _elaborated(few):
        if ram.kind == "scratchpad":  # a bank's RAMs share their address, as the bytes of one macro do
            words = ceil_div(config.scratchpad_bytes, bank_count(config) * config.bus_bytes)
            found.append(ram._replace(words=words, bits=config.bus_bits, copies=bank_count(config)))
        else:
            found.append(ram._replace(copies=ram.copies * config.cores / few.cores))
    return found


@cache
def _elaborated(config: Config) -> tuple[Ram, ...]:
    with uncollected():
        by_path = _Walk().of(Top(config))
    found = Counter[tuple[str, int, int, int]]()
    for (path, words, bits, ports), copies in by_path.items():
        found[kind_of(path), words, bits, ports] += copies
    return tuple(
        Ram(kind, words, bits, copies, ports) for (kind, words, bits, ports), copies in found.items()
    )


def kind_of(path: Sequence[str]) -> str:
    """Of the RAM at the end of these submodules."""

    def under(name: str) -> bool:
        return any(each.startswith(name) for each in path)

    if under("scratchpad") and under("bank"):
        return "scratchpad"
    if not (under("lane") or under("dispatcher") or under("shared_sums")):
        return "buffer"
    return "accumulator" if under("accumulators") else "bank" if under("bank") else "queue"


class _Walk(Library):
    """Elaborates each definition once, and makes no netlist, which would take minutes."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[str, _Found] = {}

    def define(self, name: str, component: wiring.Component, separator: str = "__") -> None:
        if name not in self._known:
            self._known[name] = self.of(component)

    def of(self, component: wiring.Component) -> _Found:
        found = _Found()
        for path, instance in _instances(Fragment.get(component, self), ()):
            if "DEPTH" in (sizes := instance.parameters):
                ports = sum(name.endswith("address") for name in instance.ports)
                found[path, sizes["DEPTH"], sizes["WIDTH"], ports] += 1
            for (inner, words, bits, ports), copies in self._known.get(instance.type, {}).items():
                found[(*path, *inner), words, bits, ports] += copies
        return found


def _instances(fragment: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Paths lack their numbers, so that like instances are counted together."""
    if isinstance(fragment, Instance):
        yield path, fragment
        return
    for child, name, _ in fragment.subfragments:
        yield from _instances(child, (*path, (name or "").rstrip("_0123456789")))
