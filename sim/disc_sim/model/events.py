"""What a command does that takes energy. The device has no counters for these."""

from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import Instruction
from disc.numbers.formats import CARRIED_BITS, REAL_BYTES, SUM_BITS
from disc_hw.array import layouts

EVENTS = (
    *("products_8x8", "products_2x8", "vector_operations"),
    *("bank_bytes", "accumulator_bytes", "queue_bytes", "buffer_bytes", "overfetch_bytes"),
)
"""A vector operation is one element's way through the vector unit, or one exponential in a lane."""


def _sum_bytes(geometry: Geometry) -> float:
    """With slicing, a sum lies in two RAMs."""
    return (2 * CARRIED_BITS if geometry.slicing else SUM_BITS) / 8


def of_matmul(geometry: Geometry, words: int, rows: int, begun: int) -> dict[str, float]:
    """`words` meet each lane, and `begun` of them start a sum, which is then not read."""
    word_bytes = geometry.operand_bits / 8
    return {
        "products_8x8": words * geometry.lanes * geometry.width,
        "bank_bytes": words / rows * geometry.lanes * word_bytes,
        "accumulator_bytes": (2 * words - begun) * geometry.lanes * _sum_bytes(geometry),
        "buffer_bytes": words * word_bytes,
    }


def of_sliced(geometry: Geometry, words: int, slices: float, sets: float, runs: float) -> dict[str, float]:
    """`words` are the operands'. The others are counted each time that they meet a lane's weights."""
    word_bytes = geometry.operand_bits / 8
    return {
        "products_2x8": slices * geometry.lanes * geometry.width,
        "bank_bytes": sets * geometry.lanes * word_bytes,
        "accumulator_bytes": 2 * runs * geometry.lanes * CARRIED_BITS / 8,
        "buffer_bytes": 2 * words * word_bytes,
    }


def of_attention(
    geometry: Geometry, jobs: int, pairs: float, chunks: int, tails: float, mixing: bool, first: int
) -> dict[str, float]:
    """Each of the `pairs` takes so many `chunks`, and their `tails` take so many more words."""
    word_bytes, words = geometry.operand_bits / 8, pairs * chunks + tails
    dispatchers = geometry.lanes // layouts.dispatched_lanes(geometry)
    queued = dispatchers * (geometry.operand_bits + layouts.job_layout(geometry).size)
    queued += geometry.lanes * layouts.partial_layout(geometry, geometry.width * mixing).size
    queued += layouts.reduced_layout(geometry, geometry.width * geometry.lockstep).size
    accesses = pairs * (chunks if mixing else 2 * chunks - first)
    return {
        "products_8x8": words * geometry.width,
        "vector_operations": pairs * chunks * mixing,
        "bank_bytes": words * word_bytes,
        "accumulator_bytes": accesses * _sum_bytes(geometry),
        "queue_bytes": 2 * (jobs * queued + pairs * layouts.TAIL_SUM.width * bool(tails)) / 8,
        "buffer_bytes": jobs * word_bytes * (not mixing),
    }


def of_vector(elements: int, buffers: int) -> dict[str, float]:
    """One more buffer stands for the array's writing of its results."""
    return {"vector_operations": elements, "buffer_bytes": elements * REAL_BYTES * (buffers + 1)}


def of_transfer(definition: Instruction, size: int) -> dict[str, float]:
    """On the chip's side of a load or a store of so many bytes."""
    buffers = {use.buffer for use in (*definition.reads, *definition.writes)}
    kind = "bank" if Buffer.BANKS in buffers else "accumulator" if Buffer.SUMS in buffers else "buffer"
    return {f"{kind}_bytes": size}
