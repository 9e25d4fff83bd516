"""Instructions, loops, and addresses that are linear in the loops' counters."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disc.errors import UserError
from disc.isa import instructions as isa
from disc.isa.buffers import INSTRUCTION_BYTES
from disc.isa.instructions import Instruction
from disc.numbers.formats import ceil_div

_ZERO, _FIRST_OPERAND, _SECOND_OPERAND, _THIRD_OPERAND, _COMPUTED, _REUSED = range(6)
_WRAP = 2**isa.ADDRESS_BITS


@dataclass(frozen=True)
class Sum:
    """A constant plus multiples of registers."""

    constant: int = 0
    terms: tuple[tuple[int, int], ...] = ()
    """(register, factor)"""

    def __add__(self, other: "Value") -> "Sum":
        if isinstance(other, Sum):
            return Sum(self.constant + other.constant, self.terms + other.terms)
        return Sum(self.constant + other, self.terms) if other else self

    def __mul__(self, factor: int) -> "Sum":
        return Sum(self.constant * factor, tuple((register, own * factor) for register, own in self.terms))

    def __floordiv__(self, divisor: int) -> "Sum":
        assert not any(factor % divisor for factor in (self.constant, *(own for _, own in self.terms)))
        return Sum(
            self.constant // divisor, tuple((register, own // divisor) for register, own in self.terms)
        )

    def __sub__(self, other: "Value") -> "Sum":
        return self + other * -1

    def __rsub__(self, other: int) -> "Sum":
        return self * -1 + other

    __radd__ = __add__


Value = int | Sum

COMPUTED_COUNT, REUSED_COUNT = Sum(0, ((_COMPUTED, 1),)), Sum(0, ((_REUSED, 1),))
"""The lengths of CTR's two lists, which stay in their registers for a whole job."""


@dataclass(frozen=True)
class Span:
    """A piece of a range whose size is known at compile time."""

    start: Value
    size: int
    first: bool = True
    last: bool = True


def even_size(total: int, most: int, unit: int = 1) -> int:
    """The size, a multiple of `unit`, that cuts `total` most evenly into the fewest pieces of `most`."""
    units = ceil_div(total, unit)
    return ceil_div(units, ceil_div(units, most // unit)) * unit


class Assembler:
    def __init__(self) -> None:
        self._code: list[tuple[Instruction, dict[str, int]]] = []
        self._tables: list[NDArray[np.int64]] = []
        self.depth = 0
        """The conditions that enclose what is being emitted."""
        self._free = list(range(isa.REGISTERS - 1, _REUSED, -1))

    def assemble(self) -> NDArray[np.uint8]:
        """A row for each instruction, then for each entry of the tables."""
        words = bytearray()
        for instruction, fields in self._code:
            if instruction is isa.LOOKUP:
                fields = fields | {"constant": fields["constant"] + len(self._code)}
            words += instruction.encode(**fields).to_bytes(INSTRUCTION_BYTES, "little")
        tables = [
            np.stack([table, 0 * table], 1).astype("<u8").view(np.uint8).ravel() for table in self._tables
        ]
        program = np.concatenate([np.frombuffer(words, np.uint8), *tables])
        if len(program) > INSTRUCTION_BYTES << isa.POSITION_BITS:
            raise UserError(
                f"a step needs over {2**isa.POSITION_BITS:,} instructions and table entries; "
                "choose a smaller picture, or a method without SAR"
            )
        return program.reshape(-1, INSTRUCTION_BYTES)

    def table(self, entries: NDArray[np.int64]) -> int:
        """Add a table for `look_up`."""
        self._tables.append(entries)
        return sum(map(len, self._tables[:-1]))

    def look_up(self, variable: Sum, table: int, index: Value) -> None:
        self.emit(
            isa.LOOKUP, result=_register(variable), b=self._held(index, _SECOND_OPERAND), constant=table
        )

    def emit(self, instruction: Instruction, **fields: int) -> None:
        self._code.append((instruction, fields))

    @property
    def position(self) -> int:
        """Of the next instruction."""
        return len(self._code)

    def queue(self, instruction: Instruction, rows: Value, address: Value = 0, **fields: Any) -> None:
        """An instruction for one of the units. Its REGISTER_FIELDS may be any `Value`."""
        assert instruction.unit
        fields |= {"rows": rows, "address": address}
        for spare, name in enumerate(isa.REGISTER_FIELDS[instruction.unit], _FIRST_OPERAND):
            fields[name] = self._held(fields.get(name, 0), spare)
        self.emit(instruction, **fields)

    @contextmanager
    def variable(self, initial: Value | None = None) -> Iterator[Sum]:
        register = self._free.pop()
        variable = Sum(0, ((register, 1),))
        if initial is not None:
            self.assign(variable, initial)
        yield variable
        self._free.append(register)

    def assign(self, variable: Sum, value: Value) -> None:
        """`value` may hold `variable` only in its first term."""
        self._compute(_register(variable), value)

    def assign_count(self, variable: Sum) -> None:
        self.emit(isa.COUNT, result=_register(variable))

    def assign_rank(self, variable: Sum) -> None:
        self.emit(isa.RANK, result=_register(variable), factor=1)

    def assign_share(self, variable: Sum, total: Value, fraction: Value) -> None:
        a, b = self._held(total, _FIRST_OPERAND), self._held(fraction, _SECOND_OPERAND)
        self.emit(isa.SHARE, result=_register(variable), a=a, b=b)

    def assign_least(self, variable: Sum, total: Value, done: Value, most: int) -> None:
        """variable = min(total - done, most)"""
        a, b = self._held(total, _FIRST_OPERAND), self._held(done, _SECOND_OPERAND)
        self.emit(isa.LIMIT, result=_register(variable), a=a, b=b, constant=most)

    @contextmanager
    def unless_below(self, a: Value, b: Value) -> Iterator[None]:
        """What is emitted inside is skipped if a < b."""
        if isinstance(a, int) and isinstance(b, int) and a >= b:
            yield
            return
        branch = self.branch(a, b, 0)
        self.depth += 1
        yield
        self.depth -= 1
        branch["constant"] = len(self._code)

    @contextmanager
    def repeat_while_below(self, a: Value, b: Value) -> Iterator[None]:
        """What is emitted inside runs once, and again while a < b."""
        top = len(self._code)
        yield
        self.branch(a, b, top)

    def count(self, start: int, stop: int) -> Iterator[Value]:
        """Like `range`, but the body is emitted once."""
        if stop - start <= 1:
            yield from range(start, stop)
            return
        with self.variable(start) as counter, self.repeat_while_below(counter, stop):
            yield counter
            self.assign(counter, counter + 1)

    def each(self, first: Value, count: Value) -> Iterator[Value]:
        """As `count`, for a range that may be known only at run time, and may be empty."""
        if isinstance(first, int) and isinstance(count, int):
            yield from self.count(first, first + count)
            return
        with (
            self.unless_below(count, 1),
            self.variable(first) as counter,
            self.repeat_while_below(counter, first + count),
        ):
            yield counter
            self.assign(counter, counter + 1)

    def pieces(self, total: Value, most: int) -> Iterator[tuple[Value, Value]]:
        """The start and the size of each piece of a range that is not empty. All but the last are full."""
        if isinstance(total, int) and total <= most:
            yield 0, total
            return
        with self.variable(0) as start, self.variable() as size, self.repeat_while_below(start, total):
            self.assign_least(size, total, start, most)
            yield start, size
            self.assign(start, start + most)

    def spans(self, total: int, size: int, *, ends: bool = False, unrolled: bool = False) -> Iterator[Span]:
        """Cut a range into pieces. A short last piece is emitted apart, and so are both ends if `ends`.

        If `unrolled`, all are. Without `ends`, `first` and `last` say only whether a piece is the whole.
        """
        pieces = ceil_div(total, size)
        if pieces == 1:
            yield Span(0, total)
            return
        if ends:
            yield Span(0, size, last=False)
        last_apart = ends or total % size != 0
        for index in (range if unrolled else self.count)(int(ends), pieces - last_apart):
            yield Span(index * size, size, first=False, last=False)
        if last_apart:
            start = (pieces - 1) * size
            yield Span(start, total - start, first=False, last=ends)

    def branch(self, a: Value, b: Value, target: int) -> dict[str, int]:
        """Go to `target` if a < b. Returns the instruction's fields."""
        self.emit(
            isa.BRANCH, a=self._held(a, _FIRST_OPERAND), b=self._held(b, _SECOND_OPERAND), constant=target
        )
        return self._code[-1][1]

    def _held(self, value: Value, spare: int) -> int:
        """A register that holds `value`: `spare`, unless one does already."""
        if not isinstance(value, Sum):
            if not value:
                return _ZERO
        elif value.constant == 0 and len(value.terms) == 1 == value.terms[0][1]:
            return _register(value)
        self._compute(spare, value)
        return spare

    def _compute(self, result: int, value: Value) -> None:
        constant, terms = (value.constant, list(value.terms)) if isinstance(value, Sum) else (value, [])
        so_far = _ZERO
        for term in terms:
            if term[1] == 1:  # it needs no multiplication
                so_far = term[0]
                terms.remove(term)
                break
        for register, factor in terms or ((_ZERO, 0),):
            factor, constant = factor % _WRAP, constant % _WRAP
            self.emit(isa.COMPUTE, result=result, a=register, b=so_far, factor=factor, constant=constant)
            so_far, constant = result, 0


def _register(variable: Sum) -> int:
    return variable.terms[0][0]
