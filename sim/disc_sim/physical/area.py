"""Area, from a count of each unit's parts. benchmarks/area_check.py compares it with synthesis.

Counts follow the gateware where it grows with the configuration, and are round figures elsewhere.
"""

from dataclasses import astuple, dataclass

from amaranth.utils import ceil_log2

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import PLANES, PRODUCT_BITS, Buffer, Geometry
from disc.isa.words import word_bytes
from disc.numbers.formats import CARRIED_BITS, GROUP, REAL_BITS, SHORT_BITS, SHORT_SHIFTS, SUM_BITS
from disc_hw.array.layouts import TAIL_SUM
from disc_hw.control.counters import counted
from disc_hw.dma.cutter import BeatRing
from disc_hw.fabric.scratchpad import bank_count
from disc_sim.physical.inventory import rams
from disc_sim.physical.sram import MIB, mean_price
from disc_sim.physical.technology import Technology


@dataclass(frozen=True)
class Parts:
    """The first three are in bits. A multiplexer has two inputs."""

    adders: float = 0
    multiplexers: float = 0
    registers: float = 0
    multipliers: float = 0
    real_multipliers: float = 0
    real_adders: float = 0

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, count: float) -> "Parts":
        return Parts(*(each * count for each in astuple(self)))


_UNITS = {"bank": "banks", "scratchpad": "scratchpad"}
_ENTRIES = (
    *("adder_um2_per_bit", "multiplexer_um2_per_bit", "register_um2_per_bit"),
    *("multiplier_um2", "real_multiplier_um2", "real_adder_um2"),
)


def _lane(geometry: Geometry) -> Parts:
    multiplier = Parts(PRODUCT_BITS + 1, 8 + 3 * PRODUCT_BITS, 2 * 8 + PRODUCT_BITS, multipliers=1)
    multiplier += Parts(1, 0.5, 1) * geometry.partial_bits * geometry.sparse
    multiplier += (
        Parts(adders=PLANES * 12 + 2 * 10) * geometry.slicing
    )  # a tree for each plane, and the excess
    group = Parts(SUM_BITS, 4 * 34, 20) + Parts(PLANES * 16, 0, PLANES * 14) * geometry.slicing
    column = Parts(1, 4, 2) * SUM_BITS + Parts(PLANES * 28, PLANES * 28 + 3 * 28) * geometry.slicing
    shared = Parts(6 * 20, geometry.operand_bits + 200, 2 * geometry.operand_bits + 14 * 30 + 8 * 17)
    shared += Parts(1, 3, 1) * geometry.key_slots * geometry.sparse
    if geometry.tail_keys > 1:  # their RAMs' inputs and outputs, and the keys' bits in each stage
        shared += Parts(0, 3 * TAIL_SUM.width + 2 * PRODUCT_BITS, 10) * geometry.tail_keys
        shared += Parts(0, 3 * geometry.key_slots + TAIL_SUM.width, 60)
    columns = PLANES if geometry.slicing else 1
    return multiplier * geometry.width + group * (geometry.width // GROUP) + column * columns + shared


def _array(geometry: Geometry) -> Parts:
    """Without the lanes."""
    lanes, piece = geometry.lanes, geometry.piece_width
    reducer = Parts(lanes - 1, lanes * (geometry.width / piece - 1), lanes / 3) * (
        piece * (geometry.partial_bits + 2) + 40
    )
    result_column = Parts(SUM_BITS + REAL_BITS, 4 * SUM_BITS, 2 * SUM_BITS + 5 * REAL_BITS)
    slicer = Parts(14, 100, 44) * geometry.width * geometry.slicing
    broadcast = Parts(100, 1000, 1000 + (1 + geometry.weight_batch) * geometry.operand_bits)
    shortening = len(SHORT_SHIFTS) * (CARRIED_BITS + 2 * SHORT_BITS) * geometry.lanes_in_word(CARRIED_BITS)
    slicer += Parts(0, shortening) * geometry.slicing
    return reducer + result_column * geometry.result_width + slicer + broadcast


def _vector(geometry: Geometry) -> Parts:
    element = Parts(0, 12 * REAL_BITS, 22 * REAL_BITS, real_multipliers=3, real_adders=2)
    quantiser_and_moments = Parts(50, 60, 80, multipliers=1)
    by_row = Parts(700, 1500, 3000, real_multipliers=5, real_adders=2)
    return (element + quantiser_and_moments) * geometry.vector_elements + by_row


def _dma(config: Config) -> Parts:
    total = Parts()
    for unit in (isa.Unit.LOAD, isa.Unit.STORE):
        ring = BeatRing(config.bus_bytes, max(word_bytes(config.geometry, unit).values()))
        window, word = ring.touched * config.bus_bits, 8 * ring.word_bytes
        rotator = window * (ring.slots - 1) + word * (ring.offset_bits + 1)
        total += Parts(0, rotator, ring.slots * config.bus_bits + 2 * word)
        total += Parts(300, 800, 900, multipliers=7)  # addresses, whose product has 18 by 24 bits
    return total


def _sequencer() -> Parts:
    entries = len(isa.Unit) * isa.QUEUE_DEPTH
    return Parts(300, 2000, 800, multipliers=10) + Parts(0, 2, 1) * (entries * (entries + 14))


def _shared(config: Config) -> Parts:
    counters = Parts(64, 64, 82) * len(counted(config)) * (1 + config.can_pair)
    crossbar = 2 * config.cores * bank_count(config) * config.bus_bits if config.scratchpad_bytes else 0
    arbiters = (config.cores - config.port_count) * (config.bus_bits + 2 * isa.ADDRESS_BITS)
    arbiters += crossbar // config.bus_bits * ceil_log2(config.scratchpad_bytes // config.bus_bytes)
    # On each axis, a core's requests and beats pass two registers.
    multicast = Parts(0, 2, 2) * ((config.bus_bits + 2 * isa.ADDRESS_BITS) * config.cores * len(config.axes))
    return counters + multicast + Parts(150 + 20 * ceil_log2(config.cores), crossbar + arbiters, 400)


def logic_by_unit(config: Config, technology: Technology) -> dict[str, float]:
    """In mm², for all cores."""
    geometry = config.geometry
    of_core = {
        "lanes": _lane(geometry) * config.lanes,
        "rest of the array": _array(geometry),
        "vector unit": _vector(geometry),
        "DMA": _dma(config),
        "sequencer": _sequencer(),
    }
    units = {name: parts * config.cores for name, parts in of_core.items()} | {
        "shared logic": _shared(config)
    }
    costs = [technology.values[entry] for entry in _ENTRIES]
    return {
        name: 1e-6 * sum(count * cost for count, cost in zip(astuple(parts), costs, strict=True))
        for name, parts in units.items()
    }


def sram_bytes(config: Config, technology: Technology) -> dict[str, float]:
    if technology.version > 1:
        sizes: dict[str, float] = dict.fromkeys(("banks", "buffers", "scratchpad"), 0.0)
        for ram in rams(config):
            sizes[_UNITS.get(ram.kind, "buffers")] += ram.bytes
        return sizes
    banks = config.geometry.buffer_bytes(Buffer.BANKS)
    others = config.geometry.total_bytes - banks
    return {
        "banks": config.cores * banks,
        "buffers": config.cores * others,
        "scratchpad": config.scratchpad_bytes,
    }


def area_by_unit(config: Config, technology: Technology) -> dict[str, float]:
    areas, flat = logic_by_unit(config, technology), technology.values.get("sram_mm2_per_mib")
    for unit, size in sram_bytes(config, technology).items():
        if flat is None:
            own = [ram for ram in rams(config) if _UNITS.get(ram.kind, "buffers") == unit]
            areas[unit] = size * mean_price(own, technology).mm2
        else:
            areas[unit] = size * flat / MIB
    return areas
