"""A placer for nextpnr's packed ECP5 netlists, driven by timing and by congestion.

On a design that fills the chip, nextpnr's own placers leave DSPs far from their registers and crowd the
wires until its router stalls. nextpnr still packs, checks every place, routes, and judges the timing.
"""

from typing import Any

from disc_synth.placement.constants import localise_constants, unpair_constants
from disc_synth.placement.floor import Floor
from disc_synth.placement.legalising import Tiles, legalise
from disc_synth.placement.netlist import Netlist
from disc_synth.placement.spreading import spread
from disc_synth.placement.timing import Timing

__all__ = ["Floor", "place"]

_LOCKED = "110"
_LEAST_DENSITY = 7.7  # cells in a tile; a small design is not spread over the whole chip


def place(module: dict[str, Any], floor: Floor, period_ns: float, seed: int) -> None:
    """Bind every cell of a module in nextpnr's JSON to a place."""
    unpair_constants(module)
    netlist, tiles = Netlist(module, floor.middle(len(module["cells"]) / _LEAST_DENSITY)), Tiles(floor)
    timing = Timing(netlist)
    legalise(netlist, tiles, spread(netlist, timing, period_ns, seed), timing)
    localise_constants(module, tiles)
    for attributes in (cell["attributes"] for cell in module["cells"].values()):
        if "BEL" in attributes:
            attributes |= {"NEXTPNR_BEL": attributes.pop("BEL"), "BEL_STRENGTH": _LOCKED}
