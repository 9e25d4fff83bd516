"""The instruction set. The assembler, the decoders and the manual all read these definitions."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal

from disc.isa.buffers import INSTRUCTION_BYTES, Buffer, Geometry
from disc.numbers import formats

ISA_VERSION = 3
"""Part of the hardware's ID, so that no program runs on hardware that would misread it."""
INSTRUCTION_BITS = 8 * INSTRUCTION_BYTES
OPCODE_BITS = 6
REGISTER_BITS = 5
REGISTERS = 2**REGISTER_BITS
ADDRESS_BITS = 40
"""Also the width of a register. Arithmetic wraps."""
MULTIPLICAND_BITS = 20
ROW_COUNT_BITS = 11
HELD_ROW_BITS = 10
RANK_BITS = 8
SHARER_BITS = 2 * RANK_BITS
"""See `disc.isa.sharers`."""
POSITION_BITS = 24
QUEUE_DEPTH = 8
PAGE_BYTES = 4096
"""A job's memory is made of whole pages, and no burst crosses from one to the next."""
SCRATCHPAD = 1 << ADDRESS_BITS - 1
"""The address of the scratchpad's first byte, on a device that has one."""
SHARE_BITS = 20

Switch = Literal["sparse", "slicing", "sar", "multicore"]


class Unit(enum.StrEnum):
    LOAD = enum.auto()
    ARRAY = enum.auto()
    VECTOR = enum.auto()
    STORE = enum.auto()


class Traffic(enum.IntEnum):
    """What a transfer carries. Only the counters care."""

    ACTIVATIONS = 0
    WEIGHTS = 1
    CACHES = 2
    MASKS = 3
    PROBABILITIES = 4


@dataclass(frozen=True)
class Use:
    """A buffer that an instruction reads or writes: always, `when` a field is set, or `unless` it is.

    A read is of the newest part, or with `whole` of all. A write takes the next part, or with
    `in_place` the newest.
    """

    buffer: Buffer
    when: str | None = None
    unless: str | None = None
    whole: bool = False
    in_place: bool = False

    def applies(self, fields: Mapping[str, int]) -> bool:
        return bool(fields.get(self.when) if self.when else not fields.get(self.unless or ""))


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    opcode: int
    unit: Unit | None
    """The queue that it goes to; the sequencer itself runs those without one."""
    fields: dict[str, int]
    """Widths, lowest bits first, after the opcode. A unit's instructions share one layout."""
    summary: str
    reads: tuple[Use, ...] = field(default=())
    writes: tuple[Use, ...] = field(default=())
    needs: Switch | None = None
    """The switch of the configuration without which it is illegal."""

    def runs_on(self, geometry: Geometry) -> bool:
        return self.needs is None or getattr(geometry, self.needs)

    def encode(self, **values: int) -> int:
        """Fields that are not given are 0."""
        word, places = self.opcode, self._places
        for name, value in values.items():
            if name not in places:
                raise ValueError(f"{self.name} has no field {name}")
            offset, most = places[name]
            if not 0 <= value <= most:
                raise ValueError(f"{self.name}: {name} is {int(value)}, outside 0..{most}")
            word |= int(value) << offset
        return word

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        """Each field's lowest bit, and its largest value."""
        offsets = accumulate(self.fields.values(), initial=OPCODE_BITS)
        return {name: (next(offsets), (1 << bits) - 1) for name, bits in self.fields.items()}

    def decode(self, word: int) -> dict[str, int]:
        values = {}
        word >>= OPCODE_BITS
        for name, bits in self.fields.items():
            word, values[name] = divmod(word, 1 << bits)
        return values


SCALAR_FIELDS = {
    **dict.fromkeys(("a", "b", "result"), REGISTER_BITS),
    **dict.fromkeys(("factor", "constant"), ADDRESS_BITS),
}
REGISTER_FIELDS = {
    unit: {
        "rows": ROW_COUNT_BITS,
        "address": ADDRESS_BITS,
        **({"sharers": SHARER_BITS} if unit is Unit.LOAD else {"held_row": HELD_ROW_BITS}),
    }
    for unit in Unit
}
"""A queued instruction's first three fields name registers. So many bits of each join the queue with it."""
_REGISTERS = {unit: dict.fromkeys(names, REGISTER_BITS) for unit, names in REGISTER_FIELDS.items()}
_TRANSFER_FIELDS = {"stride": 24, "row_bytes": 16, "indexed": 1, "joined": 1, "traffic": 3, "slots": 10}
UNIT_FIELDS = {
    Unit.LOAD: {
        **_REGISTERS[Unit.LOAD],
        **_TRANSFER_FIELDS,
        "fence": 1,
        "slot_bits": 3,
        "hash": 3,
        "multiplier": 8,
        "tail": 1,
    },
    Unit.ARRAY: {
        **_REGISTERS[Unit.ARRAY],
        "chunks": 10,
        "slots": 10,
        "pitch": 8,
        "age": 2,
        "first": 1,
        "last": 1,
        "masked": 1,
        "blocks": 1,
        "tail": 1,
        "export": 1,
        "repeat": 1,
        "shift": 5,
        "spare_lanes": 8,
        "spare_width": 7,
    },
    Unit.VECTOR: {
        **_REGISTERS[Unit.VECTOR],
        "groups": 8,
        "pitch": 8,
        "first": 1,
        "last": 1,
        "from_results": 1,
        "gelu": 1,
        "gated": 1,
        "quantise": 1,
        "limit": formats.GROUP_EXPONENT_BITS,
        "moved": 1,
        "octaves": 4,
        "constant": formats.REAL_BITS,
        "inverse_width": formats.REAL_BITS,
        "epsilon": formats.REAL_BITS,
        "log_threshold": formats.LOG_THRESHOLD_BITS,
        "uncentred": 1,
        "export": 1,
    },
    Unit.STORE: {**_REGISTERS[Unit.STORE], **_TRANSFER_FIELDS},
}

INSTRUCTIONS: dict[int, Instruction] = {}
"""By opcode. Opcode 0 is illegal, so that running into zeroed memory is a fault."""

_Uses = tuple[Use | Buffer, ...]


def _define(
    opcode: int,
    name: str,
    unit: Unit | None,
    summary: str,
    reads: _Uses = (),
    writes: _Uses = (),
    needs: Switch | None = None,
) -> Instruction:
    def uses(listed: _Uses) -> tuple[Use, ...]:
        return tuple(use if isinstance(use, Use) else Use(use) for use in listed)

    assert opcode not in INSTRUCTIONS, f"opcode {opcode} is taken"
    layout = UNIT_FIELDS[unit] if unit else SCALAR_FIELDS
    INSTRUCTIONS[opcode] = Instruction(name, opcode, unit, layout, summary, uses(reads), uses(writes), needs)
    return INSTRUCTIONS[opcode]


HALT = _define(1, "halt", None, "Wait for all queues, then raise the interrupt.")
COMPUTE = _define(2, "compute", None, "`result` = `a` (its low 20 bits) × `factor` + `b` + `constant`.")
LIMIT = _define(3, "limit", None, "`result` = min(`a` − `b`, `constant`).")
BRANCH = _define(4, "branch", None, "If `a` < `b`, go to instruction number `constant`.")
COUNT = _define(
    5, "count", None, "Wait for the vector queue; `result` = the length of the last `list`.", needs="sparse"
)
BARRIER = _define(
    6, "barrier", None, "The next load with `fence` waits for the stores so far, but the last `constant`."
)
LOOKUP = _define(
    7, "lookup", None, "`result` = the low 40 bits of instruction number `b` + `constant`.", needs="sar"
)
RANK = _define(
    56, "rank", None, "As `compute`, with the core's number in its team for `a`.", needs="multicore"
)
SHARE = _define(
    57,
    "share",
    None,
    "`result` = `a` × `b` / 2^20, rounded down. `b` is signed, and is clipped to 0 to 2^20.",
    needs="multicore",
)
SYNC = _define(
    58,
    "sync",
    None,
    "Later stores, and loads with `fence`, wait for all transfers before the team's matching `sync`s.",
    needs="multicore",
)

_INDEXED = Use(Buffer.INDICES, when="indexed")


def _load(opcode: int, name: str, buffer: Buffer, summary: str, needs: Switch | None = None) -> Instruction:
    return _define(opcode, f"load_{name}", Unit.LOAD, summary, (_INDEXED,), (buffer,), needs)


LOAD_OPERANDS = _load(8, "operands", Buffer.OPERANDS, "Rows of operands.")
LOAD_WEIGHTS = _load(9, "weights", Buffer.BANKS, "Rows of plain int8, `slots` to a bank, placed modulo.")
LOAD_HASHED = _load(
    10, "hashed", Buffer.BANKS, "Keys or values, `slots` = 2^`slot_bits` to a bank, by `hash`."
)
LOAD_KEYS = _load(11, "keys", Buffer.KEYS, "One mask: the places in the banks that hold a key.")
LOAD_MASKS = _load(12, "masks", Buffer.MASKS, "A mask for each query, or for each 16.", "sparse")
LOAD_INDICES = _load(13, "indices", Buffer.INDICES, "A token's index for each row.", "sparse")
LOAD_SCALE = _load(14, "scale", Buffer.SCALE, "A real for each column.")
LOAD_BIAS = _load(15, "bias", Buffer.BIAS, "A real for each column.")
LOAD_FACTOR = _load(16, "factor", Buffer.FACTOR, "A real for each column.")
LOAD_SOURCE = _load(17, "source", Buffer.SOURCE, "Rows of reals or scores.")
LOAD_ADDEND = _load(18, "addend", Buffer.ADDEND, "Rows of reals.")
LOAD_PREVIOUS = _load(19, "previous", Buffer.PREVIOUS, "Rows of earlier operands.", "slicing")
LOAD_SUMS = _load(20, "sums", Buffer.SUMS, "Rows of 32-bit sums, `slots` to a lane.", "slicing")
LOAD_SCORES = _load(21, "scores", Buffer.SUMS, "Scores, as `score_packed` gave them out.", "sar")
LOAD_PEAKS = _load(22, "peaks", Buffer.PEAKS, "The largest score of each row.", "sar")
LOAD_SHORT_SUMS = _load(23, "short_sums", Buffer.SUMS, "Rows of sums in 16 bits.", "slicing")

_ALL_SUMS = Use(Buffer.SUMS, whole=True)
_OWN_SUMS = Use(Buffer.SUMS, in_place=True)
_MASKS = (Buffer.KEYS, Use(Buffer.MASKS, when="masked"))
MATMUL = _define(
    24,
    "matmul",
    Unit.ARRAY,
    "Add operands × weights to the accumulators, which `first` clears; `last` gives them out as reals.",
    (Buffer.OPERANDS, Buffer.BANKS, _ALL_SUMS),
    (Use(Buffer.RESULTS, when="last"),),
)
SCORE = _define(
    25,
    "score",
    Unit.ARRAY,
    "SDDMM: as `matmul`, for kept pairs only. `last` finds each row's peak; `export` gives out the scores.",
    (Buffer.OPERANDS, Buffer.BANKS, *_MASKS, _ALL_SUMS),
    (Use(Buffer.RESULTS, when="export"),),
)
MIX = _define(
    26,
    "mix",
    Unit.ARRAY,
    "SpMM: the probabilities of the accumulated scores × values, with each row's peak and total.",
    (Buffer.BANKS, *_MASKS, _ALL_SUMS),
    (Buffer.RESULTS,),
)
SLICED = _define(
    27,
    "sliced",
    Unit.ARRAY,
    "Add (operands − previous) × weights to the loaded sums, multiplying only the slices that exist.",
    (Buffer.OPERANDS, Buffer.PREVIOUS, Buffer.BANKS),
    (_OWN_SUMS,),
    "slicing",
)
SCORE_PACKED = _define(
    28,
    "score_packed",
    Unit.ARRAY,
    "As `score`, but each lane's kept pairs lie one after another.",
    SCORE.reads,
    SCORE.writes,
    "sar",
)
MIX_PACKED = _define(
    29, "mix_packed", Unit.ARRAY, "`mix` after `score_packed`.", MIX.reads, MIX.writes, "sar"
)
REPLAY = _define(
    30,
    "replay",
    Unit.ARRAY,
    "`mix_packed` of loaded scores and peaks.",
    (Buffer.BANKS, *_MASKS, Buffer.SUMS, Buffer.PEAKS),
    MIX.writes,
    "sar",
)


def _vector(
    opcode: int,
    name: str,
    summary: str,
    *reads: Use | Buffer,
    out: bool | str = True,
    needs: Switch | None = None,
) -> Instruction:
    """`out` says whether it writes OUT, or names the field that does."""
    writes = (Use(Buffer.OUT, when=out if isinstance(out, str) else None),) if out else ()
    return _define(opcode, name, Unit.VECTOR, summary, reads, writes, needs)


_UNLESS_RESULTS = Use(Buffer.SOURCE, unless="from_results")
FINISH = _vector(
    32,
    "finish",
    "results × scale + bias; with `gelu`, its GELU × factor. Reals, or operands if `quantise`.",
    Buffer.RESULTS,
    Buffer.SCALE,
    Buffer.BIAS,
    Use(Buffer.FACTOR, when="gelu"),
)
ADD = _vector(
    33,
    "add",
    "addend + update, times factor if `gated`. The update is source, or `finish`'s reals if `from_results`.",
    *(Use(buffer, when="from_results") for buffer in (Buffer.RESULTS, Buffer.SCALE, Buffer.BIAS)),
    _UNLESS_RESULTS,
    Use(Buffer.FACTOR, when="gated"),
    Buffer.ADDEND,
)
QUANTISE = _vector(
    34, "quantise", "source × factor + bias, as operands.", Buffer.SOURCE, Buffer.FACTOR, Buffer.BIAS
)
MEASURE = _vector(
    35,
    "measure",
    "Add source × `constant` to each row's moments, which `first` clears; `last` prepares `normalise`, "
    "for LayerNorm or, if `uncentred`, for RMS norm.",
    Buffer.SOURCE,
    out=False,
)
NORMALISE = _vector(
    36,
    "normalise",
    "Norm(source) × factor + bias. Reals, or operands if `quantise`.",
    Buffer.SOURCE,
    Buffer.FACTOR,
    Buffer.BIAS,
)
WEIGH = _vector(
    37,
    "weigh",
    "Join a `mix`'s peaks and totals to the held rows' (none if `first`), and prepare `merge`. "
    "`last` finds the rows' cutoffs; `export` gives out the `mix`'s peaks.",
    Buffer.RESULTS,
    out="export",
)
MERGE = _vector(
    38,
    "merge",
    "Join a `mix`'s sums to those from word `address` of all of addend (none if `first`), and put them back. "
    "`last` instead divides them, and gives operands.",
    Buffer.RESULTS,
    # Only the vector unit, which keeps its order, sees what it puts back. So it claims that as a read.
    *(Use(Buffer.ADDEND, unless=end, whole=True) for end in ("first", "last")),
    out="last",
)
COPY = _vector(
    39,
    "copy",
    "source, or results if `from_results`.",
    Use(Buffer.RESULTS, when="from_results"),
    _UNLESS_RESULTS,
)
THRESHOLD = _vector(
    40,
    "threshold",
    "A bit for each score in source, or in results if `from_results`, that reaches its held row's cutoff.",
    Use(Buffer.RESULTS, when="from_results"),
    _UNLESS_RESULTS,
    needs="sparse",
)
COMPARE = _vector(
    41,
    "compare",
    "Mark the rows where source and addend differ by `constant` or more; `first` clears the marks.",
    Buffer.SOURCE,
    Buffer.ADDEND,
    out=False,
    needs="sparse",
)
LIST = _vector(
    42, "list", "`address` + the number of each row whose mark equals `moved`, packed.", needs="sparse"
)
ROTATE = _vector(
    43,
    "rotate",
    "RoPE: each pair (x, y) of source, with its (tan, cos) in addend, "
    "to ((y × −tan + x) × cos, (x × tan + y) × cos), as operands.",
    Buffer.SOURCE,
    Buffer.ADDEND,
)


def _store(opcode: int, name: str, summary: str, needs: Switch | None = None) -> Instruction:
    return _define(opcode, f"store_{name}", Unit.STORE, summary, (Buffer.OUT, _INDEXED), needs=needs)


STORE_REALS = _store(48, "reals", "Rows of reals or scores; or a peak or an index for each row.")
STORE_OPERANDS = _store(49, "operands", "Rows of operands.")
STORE_BITS = _store(50, "bits", "Rows of mask bits.", "sparse")
STORE_SUMS = _define(
    51,
    "store_sums",
    Unit.STORE,
    "Rows of 32-bit sums, `slots` to a lane. Also gives them out as reals, in rows of a whole tile's pitch.",
    (_INDEXED, Use(Buffer.RESULTS, whole=True)),  # the array must not write to the other part meanwhile
    (_OWN_SUMS, Buffer.RESULTS),
    "slicing",
)
STORE_SHORT_SUMS = _define(
    52,
    "store_short_sums",
    Unit.STORE,
    "As `store_sums`, but the memory gets them in 16 bits.",
    STORE_SUMS.reads,
    STORE_SUMS.writes,
    "slicing",
)


def instructions_of(geometry: Geometry, unit: Unit | None) -> list[Instruction]:
    """Those that a device has."""
    return [each for each in INSTRUCTIONS.values() if each.unit is unit and each.runs_on(geometry)]
