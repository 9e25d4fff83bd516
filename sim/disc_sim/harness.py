"""What a simulated device needs of a simulator."""

import mmap
import sys
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from amaranth.lib.wiring import In, Member, Out
from numpy.typing import NDArray

from disc.errors import UserError
from disc.isa.registers import ACTIVITY
from disc_hw.axi import axi4_lite_signature, axi4_signature

_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


@dataclass(frozen=True)
class Progress:
    interrupt: bool
    quiet_cycles: int
    """Since the memory last had anything to do."""
    stray_address: int | None
    """The first bus address outside the memory that the device has touched since the last report."""


class Harness(Protocol):
    """Its methods raise DeviceError if the device breaks the protocol or refuses a register."""

    memory: NDArray[np.uint8]

    def write_register(self, offset: int, value: int) -> None: ...

    def read_register(self, offset: int) -> int: ...

    def advance(self) -> Progress:
        """Run until the interrupt, or for a moment."""
        ...

    def close(self) -> None: ...


def map_memory(size: int, file: int | None = None) -> NDArray[np.uint8]:
    """Zeros that take room only where they are touched. Processes that map one `file` share them."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS if file is None else mmap.MAP_SHARED
    try:
        return np.frombuffer(mmap.mmap(-1 if file is None else file, size, flags | _MAP_NORESERVE), np.uint8)
    except OSError as error:
        raise UserError(
            f"cannot map {size / 2**30:.1f} GiB for the device's memory ({error.strerror}); "
            "use a smaller model or picture, or raise the limit on address space"
        ) from None


def top_ports(bus_bits: int) -> dict[str, Member]:
    """The ports of `disc_top` but its clock, by their names in Verilog."""
    ports = {"rst": In(1), "irq": Out(1), "activity": Out(sum(ACTIVITY.values()))}
    for prefix, signature in (("m_axi", axi4_signature(bus_bits)), ("s_axil", axi4_lite_signature().flip())):
        ports |= {f"{prefix}_{name}": signature.members[name] for name in signature.members}
    return ports
