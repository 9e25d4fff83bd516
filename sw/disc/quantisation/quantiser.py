"""Give every tensor its encoding, and fold the encodings into int8 weights."""

from dataclasses import replace

import numpy as np

from disc import limits, work
from disc.errors import UserError
from disc.numbers import formats
from disc.numbers.formats import GROUP, INT8_MAX, round_up, to_real
from disc.operators import Attention, Graph, Linear, NormModulate, Operator, Quantise, SelectTokens
from disc.quantisation import scales
from disc.quantisation.parameters import Encoding, LinearParameters, QuantisedGraph
from disc.quantisation.statistics import Channels, Statistics, Vector

# Calibration sees few inputs, so a channel that hardly varied there is assumed to vary by at least:
_LEAST_OF_MEAN = 1 / 16  # this share of its mean, if the mean is removed from it
_LEAST_OF_INDEPENDENT = 1 / 4  # this share of what independent inputs would give, in Q, K and V


def quantise(graph: Graph, statistics: Statistics) -> QuantisedGraph:
    limits.check_widths(graph)
    operators = [operator for operator in graph.setup + graph.body if not isinstance(operator, SelectTokens)]
    _check_kinds(operators)
    widths = work.widths(graph)
    names = [*graph.inputs, *(operator.name for operator in operators)]
    channels = {name: Channels.load(statistics, name, widths[name]) for name in names}
    linears = {operator.name: operator for operator in operators if isinstance(operator, Linear)}

    encodings = {name: _encoding(np.ones(widths[name]), 0.0, None) for name in names}
    shifts: dict[str, int] = {}
    for operator in operators:
        name = operator.name
        if isinstance(operator, Attention):
            encoded, shifts[name] = _encode_attention(operator, linears, channels)
            encodings |= encoded
        elif _feeds_linears(operator):
            readers = [linear for linear in linears.values() if linear.source == name]
            encodings[name] = _encode_operands(operator, channels[name], readers)

    return QuantisedGraph(
        graph,
        encodings,
        {
            name: _quantise_linear(
                linear, encodings[linear.source], encodings[name], channels[linear.source].mean
            )
            for name, linear in linears.items()
        },
        {
            operator.name: scales.for_norm(channels[operator.source], operator.epsilon)
            for operator in operators
            if isinstance(operator, NormModulate)
        },
        shifts,
    )


def _feeds_linears(operator: Operator) -> bool:
    has_gelu = isinstance(operator, Linear) and operator.gelu is not None
    return has_gelu or isinstance(operator, NormModulate | Quantise | Attention)


def _check_kinds(operators: list[Operator]) -> None:
    """Operands go to the array and reals to the vector unit; a graph that mixes them up cannot run."""
    operands = {operator.name for operator in operators if _feeds_linears(operator)}
    plain_linears = {operator.name for operator in operators if isinstance(operator, Linear)} - operands
    reads = [source for operator in operators for source in operator.sources]
    for operator in operators:
        for source in operator.sources:
            if isinstance(operator, Attention):
                fits = source in plain_linears and reads.count(source) == 1
                wanted = "a Linear without GELU that nothing else reads"
            elif isinstance(operator, Linear):
                fits, wanted = source in operands, "operands: put a Quantise between them"
            else:
                fits, wanted = source not in operands, "reals: an input, a GatedAdd or a Linear without GELU"
            if not fits:
                raise UserError(f"{operator.name} cannot read {source}; it takes {wanted}")


def _encoding(scale: Vector, offset: Vector | float, limit: int | None, heads: int = 1) -> Encoding:
    head = len(scale) // heads
    padded = round_up(head, GROUP)
    columns = (padded * np.arange(heads)[:, None] + np.arange(head)).ravel()
    return Encoding(heads * padded, limit, columns, scale, np.zeros(len(scale)) + offset)


def _size(channels: Channels) -> Vector:
    return np.maximum(channels.deviation, _LEAST_OF_MEAN * np.abs(channels.mean))


def _encode_operands(operator: Operator, channels: Channels, readers: list[Linear]) -> Encoding:
    if isinstance(operator, Linear):  # nothing can be added after GELU
        offset, size = 0.0, channels.rms()
    else:
        offset, size = channels.mean, _size(channels)
    scale = scales.for_linears(size, channels.peak(offset), [reader.weight for reader in readers])
    return _encoding(scale, offset, formats.LINEAR_LIMIT)


def _encode_attention(
    attention: Attention, linears: dict[str, Linear], channels: dict[str, Channels]
) -> tuple[dict[str, Encoding], int]:
    def floor(name: str) -> Vector:
        linear = linears[name]
        variance = np.square(linear.weight, dtype=np.float64) @ _size(channels[linear.source]) ** 2
        return _LEAST_OF_INDEPENDENT * np.sqrt(variance)

    query, key, value = (channels[name] for name in attention.sources)
    heads = attention.heads
    query_scale, key_scale, shift = scales.for_scores(
        query, floor(attention.query), key, floor(attention.key), len(query.mean) // heads
    )
    values = _encoding(
        scales.for_values(value, floor(attention.value)), value.mean, formats.VALUE_LIMIT, heads
    )
    gain = 2**formats.ATTENTION_GAIN_SHIFT
    encodings = {
        attention.query: _encoding(query_scale, 0.0, formats.QUERY_KEY_LIMIT, heads),
        attention.key: _encoding(key_scale, key.mean, formats.QUERY_KEY_LIMIT, heads),
        attention.value: values,
        attention.name: replace(values, limit=formats.LINEAR_LIMIT, scale=values.scale * gain),
    }
    return encodings, shift


def _quantise_linear(linear: Linear, source: Encoding, result: Encoding, mean: Vector) -> LinearParameters:
    """`mean` is the source's: the bias makes the layer exact there, whatever the weights' rounding."""
    gain = 1.0 if linear.gelu else result.scale  # GELU works in the model's units
    weight = linear.weight / source.scale
    peak = np.maximum(weight.max(1), -weight.min(1))
    scale = to_real(np.maximum(peak * gain * 2**formats.SUM_SHIFT / INT8_MAX, formats.REAL_MIN))
    step = scale / np.float64(2**formats.SUM_SHIFT) / gain
    at_mean = linear.bias + weight @ (mean * source.scale)

    weight /= step[:, None]
    np.clip(np.rint(weight, out=weight), -INT8_MAX, INT8_MAX, out=weight)
    bias = at_mean - step * (weight @ ((mean - source.offset) * source.scale))

    padded = np.zeros((result.width, source.width), np.int8)
    rows = np.zeros((len(weight), source.width), np.int8)
    rows[:, source.columns] = weight.astype(np.int8)
    padded[result.columns] = rows
    scale, bias, after_gelu = result.spread(np.stack([scale, (bias - result.offset) * gain, result.scale]))
    return LinearParameters(padded, scale, bias, after_gelu if linear.gelu else None)
