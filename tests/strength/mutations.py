"""Wrong operators in the Verilog: choosing them, implanting them, and finding those that change nothing."""

import random
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from disc_synth.tools import find_tool, run_yosys

_SWAPS = {"&": "|", "|": "&", "^": "|", "+": "-", "-": "+", "*": "+", "==": "!=", "!=": "=="}
_SWAPS |= {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "<<": ">>", ">>": "<<", ">>>": "<<"}
_ASSIGNMENT = re.compile(r"^(  assign \w+ = )(.+);$", re.M)
_OPERAND = re.compile(r"(?<![\w'])[A-Za-z_]\w*(\[[\d:]+\])*")
_FROM_ENVIRONMENT = (
    '  integer mutant;\n  initial mutant = $c32("std::atoi(std::getenv(\\"DISC_MUTANT\\"))");\n'
)
_PROOF = """\
design -load black_boxes
read_verilog -overwrite {number}.mutant
hierarchy -top {module}
cd {module}
expose -input w:mutant
proc -norom
opt -nodffe -nosdff
rename -enumerate t:$dff
expose -evert t:$dff t:disc_*
cd
copy {module} right
copy {module} wrong
cd right; delete -port w:mutant; connect -set mutant 32'd0; cd
cd wrong; delete -port w:mutant; connect -set mutant 32'd{number}; cd
miter -equiv -flatten right wrong both
opt both
log mutant {number}
sat -prove trigger 0 -timeout 20 both"""


@dataclass(frozen=True)
class Mutant:
    design: int
    file: str
    place: int
    """Among the file's `operations`."""
    assignment: re.Match

    def __str__(self):
        line = self.assignment.string.count("\n", 0, self.assignment.start()) + 1
        right, wrong = self.assignment[0].strip(), wrong_form(self.assignment[2])
        return f"{self.file}:{line}: {right[:100]} -> {wrong[:80]}"

    def fits(self, text):
        """Whether the text is of the same module. Its operands may have other names."""
        return _outline(text) == _outline(self.assignment.string)


def wrong_form(expression):
    words = expression.split(" ")
    if "?" in words:
        return f"!{expression}"
    if words[0] in ("~", "-", "!"):
        return " ".join([*["|"] * (words[0] == "!"), *words[1:]])
    if words[0] in ("&", "|"):
        return f"~{expression}"
    return " ".join(_SWAPS.get(word, word) for word in words)


def operations(text):
    return [each for each in _ASSIGNMENT.finditer(text) if wrong_form(each[2]) != each[2]]


def _outline(text):
    return [_OPERAND.sub("_", each[2]) for each in operations(text)]


def choose(designs, count, seed):
    """Every operator has the same chance. The second design gives only modules that the first lacks."""
    everything = [
        Mutant(number, name, place, assignment)
        for number, design in enumerate(designs)
        for name, text in design.items()
        if not number or name not in designs[0]
        for place, assignment in enumerate(operations(text))
    ]
    return dict(enumerate(random.Random(seed).sample(everything, count), 1))


def implanted(text, mutants, switch=_FROM_ENVIRONMENT):
    """A module's text, in which the `switch` declares the number of the mutant that is awake."""
    found = operations(text)
    for number, mutant in sorted(mutants.items(), key=lambda item: -item[1].place):
        (target, right), (start, end) = found[mutant.place].groups(), found[mutant.place].span()
        text = f"{text[:start]}{target}mutant == {number} ? ({wrong_form(right)}) : ({right});{text[end:]}"
    return text.replace(");\n", ");\n" + switch, 1) if mutants else text


def equivalent(designs, mutants):
    """Those that Yosys proves to change no register or output of their module, in any state."""
    sources, commands = {}, []
    for index, design in enumerate(designs):
        sources[f"{index}.design"] = "".join(design.values())
        commands += ["design -reset", f"read_verilog -lib {index}.design", "design -save black_boxes"]
        for number, mutant in mutants.items():
            if mutant.design == index:
                text = implanted(design[mutant.file], {number: mutant}, "  wire [31:0] mutant;\n")
                sources[f"{number}.mutant"] = text
                commands.append(_PROOF.format(number=number, module=Path(mutant.file).stem))
    with TemporaryDirectory() as folder:
        log = run_yosys(find_tool("yosys"), Path(folder), sources, commands)
    verdicts = re.findall(r"^mutant (\d+)$.*?(SUCCESS|FAIL|TIMEOUT)!", log, re.M | re.S)
    assert len(verdicts) == len(mutants)
    return {int(number) for number, verdict in verdicts if verdict == "SUCCESS"}
