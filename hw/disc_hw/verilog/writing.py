"""The text of a module. Operands have the width of their result, so nothing is extended or cut unseen."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from disc_hw.verilog.logic import (
    Assignment,
    Bits,
    Choice,
    Instance,
    Logic,
    Operation,
    Process,
    Statement,
    always_matches,
    bounds,
    is_constant,
)
from disc_hw.verilog.names import UNUSED, Namespace

_UNARY = {"-": "-", "~": "~", "b": "|", "r|": "|", "r&": "&", "r^": "^"}
_BLOCK_ROM_WORDS = 512  # such a table would take hundreds of LUTs
_UNUSED_REASON = (
    "// Waives UNUSEDSIGNAL for names kept for waveforms, and spare bits of interfaces and results."
)


class Writer:
    """`prefix` goes before the name of every module."""

    def __init__(self, logic: Logic, prefix: str = "") -> None:
        self._logic, self._prefix = logic, prefix
        self._read: set[int] = set()
        self._products = {
            each.out for each in logic.nodes if isinstance(each, Operation) and each.operator == "*"
        }
        names = Namespace(
            [*logic.ports, *logic.interface, *logic.placed_as, *(i.name for i in logic.instances)]
        )
        self.wires = {name: bits for name, bits in logic.ports.items() if name in logic.inputs}
        """The one name that each net has."""
        self._driven = {
            n: bits for n, bits in (logic.interface | logic.ports).items() if n not in logic.inputs
        }
        outputs = {bits: name for name, bits in self._driven.items()}
        results = [(port, bits) for each in logic.instances for port, bits in each.outputs.items()]
        for fallback, bits in results + [(f"t{n}", node.out) for n, node in enumerate(logic.nodes, 1)]:
            self.wires[outputs.get(bits) or names.add(logic.labels.get(bits[0], fallback.strip("\\ ")))] = (
                bits
            )
        self._places = {net: (name, n) for name, bits in self.wires.items() for n, net in enumerate(bits)}

    def text(self) -> str:
        logic = self._logic
        lines = [f"module {self._prefix}{logic.name} (", *_listed(list(logic.ports)), ");"]
        for name, bits in logic.ports.items():
            lines.append(f"  {'input' if name in logic.inputs else 'output'} {_range(bits)}{name};")
        variables = {node.out for node in logic.nodes if isinstance(node, Process)}
        for name, bits in (logic.ports | logic.interface | self.wires).items():
            is_variable = name in self.wires and bits in variables
            lines.append(f"  {'reg' if is_variable else 'wire'} {_range(bits)}{name};")
        for node in logic.nodes:
            if isinstance(node, Operation):
                lines.append(f"  assign {self._places[node.out[0]][0]} = {self._expression(node)};")
            else:
                lines += self._process(node)
        for instance in logic.instances:
            lines += self._instance(instance)
        aliases = {name: bits for name, bits in self._driven.items() if name not in self.wires}
        lines += [f"  assign {name} = {self._value(bits)};" for name, bits in aliases.items()]
        self._read.update(*(bits for name, bits in logic.ports.items() if name not in logic.inputs))
        unread = self._pieces(tuple(net for net in self._places if net not in self._read))
        if unread := unread + [name for name in aliases if name not in logic.ports]:
            lines += [f"  {_UNUSED_REASON}", f"  wire {UNUSED} = &{{", *_listed(["1'b0", *unread]), "  };"]
        return "\n".join([*lines, "endmodule", ""])

    def _instance(self, instance: Instance) -> list[str]:
        settings = ", ".join(f".{key}({value})" for key, value in instance.parameters.items())
        connections = [f".{port}({self._value(bits)})" for port, bits in instance.inputs.items()]
        connections += [f".{port}({self._places[bits[0]][0]})" for port, bits in instance.outputs.items()]
        opening = (
            f"  {self._prefix}{instance.module} {f'#({settings}) ' if settings else ''}{instance.name} ("
        )
        return [opening, *_listed(connections), "  );"]

    def _expression(self, node: Operation) -> str:
        kind, (first, *others) = node.operator, node.operands
        if not others:
            return f"{_UNARY[kind]} {self._value(first)}"
        if kind == "m":
            return "{} ? {} : {}".format(*map(self._value, node.operands))
        if kind == "s>>":
            return f"$signed({self._value(first)}) >>> {self._value(others[0] or (0,))}"
        if kind in ("u//", "u%"):
            a, b = map(self._value, node.operands)
            return f"| {b} ? {a} {kind[1]} {b} : {len(first)}'h0"
        if kind in ("s//", "s%"):
            raise NotImplementedError("Verilog rounds a signed quotient the other way; divide magnitudes")
        operands, signed = _shortened(node) or (node.operands, kind[0] == "s" or self._adds_a_product(node))
        a, b = (f"$signed({self._value(bits)})" if signed else self._value(bits or (0,)) for bits in operands)
        return f"{a} {kind.lstrip('us')} {b}"

    def _adds_a_product(self, node: Operation) -> bool:
        """Only in a signed sum does Yosys see through a product's extension, and give both one adder."""
        cut = (_shortest(bits, signed=True) for bits in node.operands)
        return node.operator == "+" and any(
            len(bits) < len(node.out) and bits in self._products for bits in cut
        )

    def _process(self, node: Process) -> Iterator[str]:
        name, statements = self._places[node.out[0]][0], node.statements
        if node.clock is None:
            return self._block("always @*", statements, (name, "="), "  ")
        if statements[1:] and statements[0] == Assignment(0, node.out):
            statements = statements[1:]
        match statements:  # a reset comes first, where tools look for it
            case [_, *_, Choice(test, [(["1"], [Assignment(0, value) as reset])])] if len(value) == len(
                node.out
            ):
                statements = [Choice(test, [(["1"], [reset]), (["-"], statements[:-1])])]
        return self._block(f"always @(posedge {self._value((node.clock,))})", statements, (name, "<="), "  ")

    def _block(
        self, opening: str, statements: Sequence[Statement], target: tuple[str, str], indent: str
    ) -> Iterator[str]:
        name, sign = target
        lines = []
        for each in statements:
            if isinstance(each, Assignment):
                part = self._slice(name, each.start, each.start + len(each.value))
                lines.append(f"{indent}  {part} {sign} {self._value(each.value)};")
            else:
                lines += self._choice(each, target, indent + "  ")
        if not statements:
            yield f"{indent}{opening} begin end"
        elif len(statements) == 1 and isinstance(statements[0], Assignment):
            yield f"{indent}{opening} {lines[0].lstrip()}"
        else:
            yield from (f"{indent}{opening} begin", *lines, f"{indent}end")

    def _choice(self, choice: Choice, target: tuple[str, str], indent: str) -> Iterator[str]:
        listed = [branch for branch in choice.branches if not always_matches(branch[0])]
        otherwise = choice.branches[-1][1] if len(listed) < len(choice.branches) else []
        patterns = [pattern for patterns, _ in listed for pattern in patterns]
        if len(listed) > 1 and len(set(patterns)) == len(patterns) and "-" not in "".join(patterns):
            if len(listed) >= _BLOCK_ROM_WORDS:
                yield f'{indent}(* rom_style = "block" *)'
            yield f"{indent}case ({self._value(choice.test)})"
            for patterns, statements in listed:
                if statements or otherwise:
                    values = ", ".join(self._value(tuple(map(int, each))) for each in patterns)
                    yield from self._block(f"{values}:", statements, target, indent + "  ")
            if len(patterns) < 1 << len(choice.test) or not all(inner for _, inner in listed):
                yield from self._block("default:", otherwise, target, indent + "  ")
            yield f"{indent}endcase"
            return
        for index, (patterns, statements) in enumerate(listed):
            condition = " || ".join(self._condition(choice.test, pattern) for pattern in patterns)
            yield from self._block(f"{'else ' * bool(index)}if ({condition})", statements, target, indent)
        if otherwise:
            yield from self._block("else", otherwise, target, indent)

    def _condition(self, test: Bits, pattern: str) -> str:
        bits, wanted = zip(
            *((net, int(c)) for net, c in zip(test, pattern, strict=True) if c != "-"), strict=True
        )
        if len(bits) == 1:
            return "!" * (not wanted[0]) + self._value(bits)
        return f"{self._value(bits)} == {self._value(wanted)}"

    def _value(self, bits: Bits) -> str:
        self._read.update(bits)
        pieces = []
        for piece, run in groupby(reversed(self._pieces(bits))):
            pieces.append(f"{{{times}{{{piece}}}}}" if (times := len(list(run))) > 1 else piece)
        return pieces[0] if len(pieces) == 1 else f"{{{', '.join(pieces)}}}"

    def _pieces(self, bits: Bits) -> list[str]:
        """Constants and runs of a wire's bits, lowest first."""
        pieces, start, places = [], 0, self._places
        while start < len(bits):
            end = start + 1
            if bits[start] in (0, 1):
                while end < len(bits) and bits[end] in (0, 1):
                    end += 1
                pieces.append(f"{end - start}'h{bounds(bits[start:end])[0]:x}")
            else:
                name, first = places[bits[start]]
                while end < len(bits) and places.get(bits[end]) == (name, first + end - start):
                    end += 1
                pieces.append(self._slice(name, first, first + end - start))
            start = end
        return pieces

    def _slice(self, name: str, start: int, end: int) -> str:
        if end - start == len(self.wires[name]):
            return name
        return f"{name}[{start}]" if end - start == 1 else f"{name}[{end - 1}:{start}]"


def _shortened(node: Operation) -> tuple[list[Bits], bool] | None:
    """The operands without their extension, and whether they are signed, where lint expects the growth.

    That is in a product, and by the carry in a signed sum. DSPs and the simulator need the true widths.
    """
    unsigned, signed = ([_shortest(bits, sign) for bits in node.operands] for sign in (False, True))
    if node.operator == "*":
        is_signed = sum(map(len, signed)) < sum(map(len, unsigned))
        return signed if is_signed else unsigned, is_signed
    if node.operator in ("+", "-") and all(len(bits) < len(node.out) for bits in signed):
        if not all(is_constant(bits[-1:]) for bits in signed):
            return [bits[:-1] for bits in node.operands], True
    return None


def _shortest(bits: Bits, signed: bool) -> Bits:
    end = len(bits)
    while end > 1 and bits[end - 1] == (bits[end - 2] if signed else 0):
        end -= 1
    return bits[:end]


def _range(bits: Bits) -> str:
    return f"[{len(bits) - 1}:0] " if len(bits) > 1 else ""


def _listed(items: Sequence[str]) -> list[str]:
    return [f"    {item}{',' * (index < len(items))}" for index, item in enumerate(items, 1)]
