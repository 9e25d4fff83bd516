"""What travels through the array."""

from amaranth import Shape, signed, unsigned
from amaranth.lib import data
from amaranth.utils import exact_log2

from disc.isa.buffers import PLANES, PRODUCT_BITS, PRODUCT_SHIFT_BITS, Buffer, Geometry
from disc.isa.instructions import UNIT_FIELDS, Unit
from disc.numbers import formats

SCORE = signed(formats.SCORE_BITS)
SUM = signed(formats.SUM_BITS)
CARRIED = signed(formats.CARRIED_BITS)
TAIL_SUM = signed(PRODUCT_BITS + exact_log2(formats.GROUP) + 2 * formats.QUERY_KEY_LIMIT)

MODE = data.StructLayout(
    {
        **dict.fromkeys(("sparse", "packed", "sliced"), 1),
        **{
            name: UNIT_FIELDS[Unit.ARRAY][name]
            for name in ("shift", "masked", "spare_width", "tail", "repeat")
        },
    }
)
"""Steady until the array is empty. `sparse` is for scores and mixes; neither it nor `sliced` for `matmul`."""

MOST_SLICES = formats.ceil_div(8 + formats.COARSE_LIMIT + 1, formats.SLICE_BITS)
DIGIT = data.StructLayout({"one": 1, "two": 1, "negative": 1})
PLANE_SUM = unsigned(9 + exact_log2(formats.GROUP))


def has_tails(geometry: Geometry) -> bool:
    return geometry.tail_keys > 1


def probability_layout(geometry: Geometry) -> data.StructLayout:
    """`value` << `shift`. The planes take a byte; DSPs take it shifted already."""
    if not geometry.dsp:
        return data.StructLayout({"value": 8, "shift": PRODUCT_SHIFT_BITS})
    return data.StructLayout({"value": formats.PROBABILITY_ONE.bit_length(), "shift": 0})


def slot_bits(geometry: Geometry) -> int:
    """Of the accumulators' addresses: those below the row, in a `sliced` product."""
    return exact_log2(geometry.tile_columns // geometry.lanes)


def slices_layout(geometry: Geometry) -> data.Layout:
    """What the planes need besides the operand. Beside DSPs, whole digits, made once for all lanes."""
    if geometry.dsp:
        return data.ArrayLayout(data.ArrayLayout(DIGIT, PLANES), geometry.width * geometry.slicing)
    return data.StructLayout({"below": geometry.width, "joins": PLANES - 1} if geometry.slicing else {})


def update_layout(geometry: Geometry) -> data.StructLayout:
    """For each column of accumulators, whether a set of slices adds to it, and at which row // PLANES."""
    if not geometry.slicing:
        return data.StructLayout({})
    row = data.StructLayout({"used": 1, "quad": range(geometry.tile_rows // PLANES)})
    return data.StructLayout({"part": 1, "slot": slot_bits(geometry), "rows": data.ArrayLayout(row, PLANES)})


def accumulator_depth(geometry: Geometry) -> int:
    """Of both parts of SUMS."""
    return 2 * geometry.shape(Buffer.SUMS).words // geometry.lanes


def results_depth(geometry: Geometry) -> int:
    """A lane's elements in a tile."""
    return geometry.tile // geometry.lanes


def place_layout(geometry: Geometry) -> data.StructLayout:
    """Where a product's weight word comes from and where its sum goes."""
    return data.StructLayout(
        {
            "bank": range(max(geometry.bank_words, 2)),
            "part": range(geometry.bank_parts),
            "accumulator": range(max(accumulator_depth(geometry), 2)),
            "mix": 1,
            "loaded": geometry.slicing and geometry.sar,  # a score that lies in one part of the accumulators
            "hold": 1,  # not the first row, so `matmul` need not read the bank again
            "narrow": 1,  # the last chunk, which may end in padding
            "clear": 1,  # the sum starts here
            "finish": 1,  # the sum ends here
            "tail": 1,  # a word has the tails of several keys
        }
    )


def dispatched_lanes(geometry: Geometry) -> int:
    """Those that share a dispatcher."""
    return geometry.lanes if geometry.lockstep else 1


def job_layout(geometry: Geometry) -> data.StructLayout:
    """One word of one query, against the keys in `masks`. `place` is that of slot 0."""
    return data.StructLayout(
        {
            "masks": data.ArrayLayout(geometry.key_slots, dispatched_lanes(geometry)),
            "place": place_layout(geometry),
        }
    )


def pair_layout(geometry: Geometry) -> data.StructLayout:
    """One cycle of a lane. A job with an empty mask gives one that starts and ends but is not `kept`."""
    return data.StructLayout(
        {
            **dict.fromkeys(("kept", "start", "end"), 1),
            "place": place_layout(geometry),
            # Where its key's tail lies, or with `tail` its keys'
            "tail_word": range(geometry.tail_words if has_tails(geometry) else 1),
            "tail_keys": geometry.tail_keys * has_tails(geometry),
        }
    )


def issue_layout(geometry: Geometry) -> data.StructLayout:
    """A pair with its job's place, and what a later stage adds to that place's bank word and accumulator."""
    offset = place_layout(geometry)["accumulator"].shape
    return data.StructLayout(
        {"pair": pair_layout(geometry), "word": range(geometry.key_slots), "sum": offset}
    )


def share_shape(geometry: Geometry) -> Shape:
    """One lane's share of an element of P·V: a job's, or in lockstep a pair's."""
    return signed(geometry.partial_bits - exact_log2(geometry.key_slots) * geometry.lockstep)


def reduced_layout(geometry: Geometry, elements: int) -> data.ArrayLayout:
    """Elements of P·V, summed over the lanes."""
    return data.ArrayLayout(signed(geometry.partial_bits + exact_log2(geometry.lanes)), elements)


def partial_layout(geometry: Geometry, elements: int) -> data.StructLayout:
    """One lane's share of a job's result. In lockstep, the lanes keep no sums of their own."""
    sums = {} if geometry.lockstep else {"sums": data.ArrayLayout(share_shape(geometry), elements)}
    return data.StructLayout({**sums, "peak": SCORE, "total": formats.BLOCK_TOTAL_BITS})
