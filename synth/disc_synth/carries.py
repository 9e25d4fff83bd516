"""Moves small LUTs into the ECP5's carry cells that they feed.

Each half of a CCU2C is a LUT of four inputs, of which Yosys uses two. The LUT says whether the carry
passes. Where it does not, the carry is the LUT's entry for the same A and B, with C and D low.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations, product
from typing import Any

_PINS = "ABCD"
_Net = int | str
"""Yosys numbers its nets, and writes constants as text."""


def absorb_luts(module: dict[str, Any]) -> int:
    """Changes a flat module of Yosys's JSON, and returns the number of LUTs that it saves."""
    cells = module["cells"]
    readers = Counter[_Net](net for port in module["ports"].values() for net in port["bits"])
    for cell in cells.values():
        inputs = (pin for pin, direction in cell["port_directions"].items() if direction != "output")
        readers.update(net for pin in inputs for net in cell["connections"].get(pin, ()))
    luts = {cell["connections"]["Z"][0]: name for name, cell in cells.items() if cell["type"] == "LUT4"}
    carries, before = [cell for cell in cells.values() if cell["type"] == "CCU2C"], len(cells)
    for carry, half in product(carries, "01"):
        for net in _inputs(carry, half):
            if net in luts and readers[net] == 1 and _absorb(carry, half, cells[luts[net]]):
                del cells[luts.pop(net)]
    return before - len(cells)


def _inputs(cell: Mapping[str, Any], half: str = "") -> list[_Net]:
    return [cell["connections"][pin + half][0] for pin in _PINS]


def _entry(nets: Sequence[_Net], levels: Mapping[_Net, int]) -> int:
    return sum(levels.get(net, net == "1") << place for place, net in enumerate(nets))


def _absorb(carry: dict[str, Any], half: str, lut: Mapping[str, Any]) -> bool:
    """Whether some order of the two cells' inputs lets one LUT do the work of both."""
    own, theirs, [joint] = _inputs(carry, half), _inputs(lut), lut["connections"]["Z"]
    nets = [net for net in dict.fromkeys(own + theirs) if isinstance(net, int) and net != joint]
    if len(nets) > len(_PINS):
        return False
    table, inner = int(carry["parameters"][f"INIT{half}"], 2), int(lut["parameters"]["INIT"], 2)
    cases = []
    for bits in product((0, 1), repeat=len(nets)):
        levels: dict[_Net, int] = dict(zip(nets, bits, strict=True))
        entry = _entry(own, levels | {joint: inner >> _entry(theirs, levels) & 1})
        cases.append((levels, table >> entry & 1, table >> entry % 4 & 1))
    for order in dict.fromkeys(permutations([*nets, *"1" * (len(_PINS) - len(nets))])):
        needs = {(_entry(order, levels), passes) for levels, passes, _ in cases}
        needs |= {(_entry(order, levels) % 4, made) for levels, passes, made in cases if not passes}
        if len(dict(needs)) == len(needs):
            carry["parameters"][f"INIT{half}"] = f"{sum(value << entry for entry, value in needs):016b}"
            carry["connections"].update({pin + half: [net] for pin, net in zip(_PINS, order, strict=True)})
            return True
    return False
