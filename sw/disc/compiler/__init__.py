"""From a quantised graph to programs for one configuration, in four passes.

`lower` turns each step's operators into tasks on matrices that have no addresses. `schedule` fuses the
tasks and divides them among the cores. `allocate` gives addresses, from the schedule's lifetimes. `emit`
has each task's kernel write its instructions.
"""

from disc.compiler.listing import listing
from disc.compiler.pairing import pairing_pays
from disc.compiler.program import Compiled, compile_graph

__all__ = ["Compiled", "compile_graph", "listing", "pairing_pays"]
