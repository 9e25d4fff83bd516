"""Area, from a count of each unit's parts. benchmarks/area_check.py compares it with synthesis.

Counts follow the gateware where it grows with the configuration, and are round figures elsewhere.
"""

from dataclasses import astuple, dataclass

from amaranth.utils import ceil_log2

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import PLANES, PRODUCT_BITS, PRODUCT_SHIFT_BITS, Buffer, Geometry
from disc.isa.words import word_bytes
from disc.numbers.formats import CARRIED_BITS, GROUP, REAL_BITS, SHORT_BITS, SHORT_SHIFTS, SUM_BITS
from disc_hw.array.layouts import TAIL_SUM, pair_layout, share_shape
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


_FAST = 2  # a lane's multiplier that meets the clock synthesises to twice the technology's
_UNITS = {"bank": "banks", "scratchpad": "scratchpad"}
_ENTRIES = (
    *("adder_um2_per_bit", "multiplexer_um2_per_bit", "register_um2_per_bit"),
    *("multiplier_um2", "real_multiplier_um2", "real_adder_um2"),
)


def _multiplier(geometry: Geometry) -> Parts:
    """With the registers of its operands, and its way to a share of P·V."""
    share = share_shape(geometry).width
    total = Parts(0, 12 + 8 * (not geometry.lockstep), 2 * 8, multipliers=_FAST)
    if geometry.dsp:  # 16 by 8 bits, whose register is the accumulator
        total += Parts(0, 0, 7 + share, multipliers=_FAST)
    else:
        total += Parts(0, PRODUCT_SHIFT_BITS * 20, PRODUCT_BITS) + Parts(0, 0, share) * (
            not geometry.lockstep
        )
    if geometry.slicing:  # each plane's tree, and beside DSPs its digit and partial product
        total += (Parts(10, 0, 2) + Parts(0, 15 + 4, 3) * geometry.dsp) * PLANES
    return total + Parts(1, 0.4) * share * (not geometry.lockstep)


def _lane(geometry: Geometry) -> Parts:
    pair = pair_layout(geometry).size
    group = Parts(TAIL_SUM.width + 4, 2 * 21 + 2 * 30 + 30, 40)
    group += Parts(3 * 16) if geometry.slicing and not geometry.dsp else Parts(7 * 18)
    total = _multiplier(geometry) * geometry.width + group * (geometry.width // GROUP)
    total += Parts(1, 3, 2) * SUM_BITS + Parts(100, 550, 200 + 12 * pair)  # sums, softmax and the stages
    if geometry.slicing:  # a run and a column of accumulators for each plane
        total += Parts(CARRIED_BITS + 25, 9 * CARRIED_BITS, 90) * PLANES
    if geometry.tail_keys > 1:
        total += Parts(0, TAIL_SUM.width + 3 * PRODUCT_BITS) * geometry.tail_keys + Parts(0, 0, 60)
    if not geometry.lockstep:
        total += Parts(1, 4, 1) * geometry.key_slots + Parts(30, 2 * pair, 30)
        later = geometry.partial_bits * (geometry.width - geometry.piece_width)
        total += Parts(0, 2, 1) * later
    return total


def _array(geometry: Geometry) -> Parts:
    """Without the lanes."""
    lanes, share = geometry.lanes, share_shape(geometry).width + 2
    trees = geometry.width if geometry.lockstep else geometry.piece_width
    held = (
        lanes / 3 * (1.75 if geometry.lockstep and not geometry.dsp else 1)
    )  # its first level may save carries
    reducer = Parts(1.4 * (lanes - 1), held, held) * (trees * share + 40)
    reducer += Parts(1, 1, 1) * (geometry.width * (share + 6) * geometry.lockstep)
    result_column = Parts(REAL_BITS, 8 * SUM_BITS, SUM_BITS + 6 * REAL_BITS)
    slicer = Parts(14, 120, 60) * geometry.width
    slicer += Parts(0, len(SHORT_SHIFTS) * 3 * SHORT_BITS, 32) * geometry.lanes_in_word(CARRIED_BITS)
    broadcast = Parts(200, 1000, 800) + Parts(0, 1, 1) * ((3 + geometry.weight_batch) * geometry.operand_bits)
    return reducer + result_column * geometry.result_width + slicer * geometry.slicing + broadcast


def _vector(geometry: Geometry) -> Parts:
    element = Parts(0, 2 * REAL_BITS, 6 * REAL_BITS, real_multipliers=3, real_adders=2)
    quantiser_and_moments = Parts(30, 40, 40, multipliers=1)
    by_row = Parts(700, 1500, 2000, real_multipliers=5, real_adders=2)
    return (element + quantiser_and_moments) * geometry.vector_elements + by_row


def _dma(config: Config) -> Parts:
    read, written = (
        max(word_bytes(config.geometry, unit).values()) for unit in (isa.Unit.LOAD, isa.Unit.STORE)
    )
    total = Parts(0, 3, 2) * (8 * (read + written))
    for ring in (BeatRing.for_reading(config.bus_bytes, read), BeatRing(config.bus_bytes, written)):
        held, word = ring.slots * config.bus_bits, 8 * ring.word_bytes
        total += Parts(0, 2 * held + word * ceil_log2(ring.word_bytes), held + 2 * config.bus_bits)
        total += Parts(300, 800, 600, multipliers=7)  # addresses, whose product has 18 by 24 bits
    return total


def _sequencer() -> Parts:
    entries = len(isa.Unit) * isa.QUEUE_DEPTH
    return Parts(300, 2000, 800, multipliers=10) + Parts(0, 2, 1) * (entries * 32)


def _shared(config: Config) -> Parts:
    counters = (Parts(14, 24, 24) * len(counted(config)) + Parts(80, 64, 300)) * (1 + config.can_pair)
    crossbar = 2 * config.cores * bank_count(config) * config.bus_bits if config.scratchpad_bytes else 0
    arbiters = (config.cores - config.port_count) * (config.bus_bits + 2 * isa.ADDRESS_BITS)
    arbiters += crossbar // config.bus_bits * ceil_log2(config.scratchpad_bytes // config.bus_bytes)
    # On each axis, a core's requests and beats pass two registers.
    multicast = Parts(0, 2, 2) * ((config.bus_bits + 2 * isa.ADDRESS_BITS) * config.cores * config.axes)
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
