"""What the passes promise, beyond the bits that tests/rtl compares."""

import tracemalloc
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import combinations

import numpy as np
import pytest

from disc import quantisation
from disc.compiler import bands, compile_graph, listing
from disc.compiler.kernels.elementwise import Copying
from disc.compiler.kernels.linear import Multiplication
from disc.compiler.planning.linear import best_cut
from disc.config import KIB, PRESETS
from disc.device import DeviceOptions
from disc.device.backend import RtlBackend
from disc.device.operations import Kind, Operation, Vector
from disc.device.program_file import Job, Program, Stage, digest_weights, write_program
from disc.dram import Dram
from disc.errors import UserError
from disc.isa.instructions import SCRATCHPAD, Traffic
from disc.operators import PATCHES, Attention, GatedAdd, Graph, Join, Linear, Quantise, Split, Step, work
from disc.operators.base import Unary
from disc_sim.device import SimulatedDevice
from disc_sim.model import BranchModel, Sparsity
from disc_sim.model.stand_in import without_values
from equality import FOUR_CORES, assert_equal_passes

TINY, WIDTH, TOKENS = PRESETS["tiny"], 24, 37
RANDOM = np.random.default_rng(0)
TEXT = {"text": RANDOM.standard_normal((5, WIDTH), np.float32)}


def linear(name, source, width=WIDTH, **fields):
    weight = RANDOM.standard_normal((width, width), np.float32) / width**0.5
    return Linear(name=name, source=source, weight=weight, bias=np.zeros(width, np.float32), **fields)


def graph_of(*body, setup=(), **fields):
    return Graph({PATCHES: WIDTH, "text": WIDTH}, setup, body, **fields)


def stack(blocks, width=WIDTH):
    body, residual = [], PATCHES
    for block in range(blocks):
        body += [
            Quantise(name=f"{block}.in", source=residual, block=block),
            linear(f"{block}.hidden", f"{block}.in", width, gelu="tanh", block=block),
            linear(f"{block}.out", f"{block}.hidden", width, block=block),
            GatedAdd(name=f"{block}.add", residual=residual, update=f"{block}.out", gated=False, block=block),
        ]
        residual = body[-1].name
    return Graph({PATCHES: width, "text": WIDTH}, (), tuple(body))


def compiled(graph, config=TINY, tokens=TOKENS, inputs=TEXT):
    return compile_graph(without_values(graph), config, work.row_counts(graph, tokens, inputs), {Step()})


def quantised(graph, plain=None):
    patches = RANDOM.standard_normal((TOKENS, WIDTH), np.float32)
    return quantisation.quantise(
        graph, quantisation.calibrate_graph(plain or graph, [(TEXT | {PATCHES: patches}, {})])
    ), patches


OPERANDS = Quantise(name="x", source=PATCHES), Quantise(name="t", source="text")
JOINS = {
    "made in place": (0, graph_of(*OPERANDS, Join(name="j", first="x", second="t"), linear("out", "j"))),
    "split and joined again": (
        0,
        graph_of(
            OPERANDS[0],
            *(Split(name=name, source="x", tail="text", keeps_tail=name == "b") for name in "ab"),
            Join(name="j", first="a", second="b"),
            linear("out", "j"),
        ),
    ),
    "from the set-up": (
        1,
        graph_of(OPERANDS[0], Join(name="j", first="x", second="t"), linear("out", "j"), setup=OPERANDS[1:]),
    ),
    "inputs": (
        2,
        graph_of(
            Join(name="j", first=PATCHES, second="text"), Quantise(name="x", source="j"), linear("out", "x")
        ),
    ),
    "joined twice": (
        1,
        graph_of(
            *OPERANDS,
            Join(name="i", first="x", second="t"),
            Join(name="j", first="i", second="t"),
            linear("out", "j"),
        ),
    ),
}


@pytest.mark.parametrize("config", [TINY, FOUR_CORES], ids=["tiny", "4 cores"])
@pytest.mark.parametrize("case", JOINS)
def test_a_join_copies_only_what_lies_elsewhere(case, config):
    copies, graph = JOINS[case]
    assert len(list(compiled(graph, config).tasks(Copying))) == copies
    parameters, patches = quantised(graph)
    assert_equal_passes(parameters, config, TEXT, [patches, -patches], {}, [Step()] * 2, layers=False)


@pytest.mark.parametrize("config", [TINY, FOUR_CORES], ids=["tiny", "4 cores"])
def test_temporaries_share_memory_but_never_within_an_epoch(config):
    def temporaries(program):
        return {
            region: at
            for region, at in program.code[Step()].addresses.items()
            if region not in program.addresses
        }

    shallow, deep = (compiled(stack(blocks), config, 150) for blocks in (4, 12))
    assert len(set(temporaries(deep).values())) <= len(set(temporaries(shallow).values())) + 1
    assert (max(temporaries(deep).values()) >= SCRATCHPAD) == (config is FOUR_CORES)
    program, epochs = deep.code[Step()], {}
    overwritten = 0
    for phase in program.schedule.phases:
        regions, pair = {matrix.region for matrix in phase.task.matrices}, phase.task.overwrites
        if pair and program.addresses[pair[0].region] == program.addresses[pair[1].region]:
            regions, overwritten = regions - {pair[1].region}, overwritten + 1
        epochs.setdefault(phase.epoch, set()).update(regions)
    assert overwritten == 12 - 2  # all of the residual stream but the input and the output
    for regions in epochs.values():
        for a, b in combinations(sorted(regions, key=program.addresses.get), 2):
            assert program.addresses[a] + a.size <= program.addresses[b]


def test_bands_with_staged_weights_give_the_same_bits(monkeypatch):
    """Of three layers in a row, only the first two can take turns."""
    monkeypatch.setattr(bands, "_best_count", lambda *_: 3)
    monkeypatch.setattr(
        import_module("disc.compiler.schedule"),
        "best_cut",
        lambda team, work: replace(best_cut(team, work), staged=bool(work.staging)),
    )
    layers = [linear("a", "x", gelu="tanh"), linear("b", "a", gelu="tanh"), linear("c", "b")]
    plain = graph_of(OPERANDS[0], *layers)
    sliced = (replace(each, differential=True, short_sums=True) for each in layers)
    graph = graph_of(OPERANDS[0], *sliced, coarse=dict.fromkeys("xab", 0.1))
    program = compiled(graph, FOUR_CORES)
    tasks = list(program.tasks(Multiplication))
    assert [task.name for task in tasks] == [*"ababab", "c"]
    assert all(program.code[Step()].addresses[task.weight.region] >= SCRATCHPAD for task in tasks)
    (parameters, patches), stalls = quantised(graph, plain), DeviceOptions(stall_seed=1)
    passes = [patches, patches * 1.1]
    assert_equal_passes(parameters, FOUR_CORES, TEXT, passes, {}, [Step()] * 2, stalls, layers=False)


@pytest.mark.parametrize(("scratchpad", "banded"), [(256 * KIB, True), (4096 * KIB, False)])
def test_bands_keep_a_large_tensor_out_of_a_narrow_memory(scratchpad, banded):
    graph, tokens = stack(1, 256), 2048
    hidden, config = tokens * 256, replace(PRESETS["small"], cores=2, scratchpad=scratchpad)
    model = BranchModel(graph, config, tokens, TEXT, [Step()], DeviceOptions(shared_bandwidth=2))
    program = compile_graph(
        without_values(graph), config, work.row_counts(graph, tokens, TEXT), {Step()}, dram=Dram(bandwidth=2)
    )
    assert (len(list(program.tasks(Multiplication))) > 2) == banded
    # The input's operands and the output's reals may be written, but nothing else.
    assert model.counters(Step(), Sparsity(tokens))["written_bytes"] < 3.5 * hidden


def test_a_fused_result_takes_no_memory():
    program = compiled(stack(1))
    assert [task.fused for task in program.tasks(Multiplication)] == [("0.in",), ("0.add",)]
    assert "0.out" not in map(str, program.code[Step()].addresses)


def test_the_listing_has_every_instruction_under_its_layer():
    program = compiled(stack(2))
    lines = list(listing(program))
    numbered = [line.split() for line in lines if line.split() and line.split()[0].isdigit()]
    assert [int(each[0]) for each in numbered] == list(range(len(program.code[Step()].words)))
    assert numbered[-1][1] == "halt"
    layer = lines[lines.index("1.hidden (with 1.in):") : lines.index("1.out (with 1.add):")]
    assert {line.split("; ")[1] for line in layer if "load_weights" in line} == {"1.hidden weights"}


def test_an_operator_without_a_kernel_is_refused_by_name():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Unknown(Unary):
        pass

    with pytest.raises(UserError, match=r"no operator Unknown \(odd\)"):
        compiled(graph_of(Unknown(name="odd", source=PATCHES)))


def test_frames_too_far_apart_for_a_transfer_are_refused():
    layers = (linear(name, "x", 128) for name in "qkv")
    across = Attention(
        name="mix", query="q", key="k", value="v", heads=1, maskable=False, frames="text", across_frames=True
    )
    graph = Graph({PATCHES: 128, "text": 1}, (), (OPERANDS[0], *layers, across))
    with pytest.raises(UserError, match="attends across frames"):
        compiled(graph, tokens=2**18, inputs={"text": range(2)})


def test_a_program_is_written_without_a_second_copy_of_the_weights(tmp_path):
    graph, width = stack(16, 512), 512
    hollow = without_values(graph)
    linears = {
        name: replace(each, weight=np.ones((width, width), np.int8)) for name, each in hollow.linears.items()
    }
    parameters, shape = (
        replace(hollow, linears=linears),
        dict.fromkeys(("height", "width", "patch", "in_channels", "out_channels"), 1),
    )
    tracemalloc.start()
    program = compile_graph(parameters, PRESETS["small"], work.row_counts(graph, 4, TEXT), {Step()})
    with (tmp_path / "program").open("wb") as file:
        passes, stages = [Job(0, Step())], [Stage(0, [Operation(Kind.RUN, Vector.RESULT)])]
        weights_id = digest_weights(program)
        write_program(file, Program(parameters, [program], [{}], passes, stages, False, weights_id, shape))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "program").stat().st_size / 2


def test_widths_take_one_read_of_an_input_that_layers_share(monkeypatch):
    plain = graph_of(OPERANDS[0], *(linear(name, "x") for name in "abcd"))
    layers = [replace(each, differential=True) for each in plain.of(Linear)]
    graph = graph_of(OPERANDS[0], *layers, coarse={"x": 0.1}, differences_forced=True)
    (parameters, patches), sizes, read = quantised(graph, plain), [], SimulatedDevice.read
    monkeypatch.setattr(SimulatedDevice, "read", lambda *given: sizes.append(given[2]) or read(*given))
    with closing(RtlBackend(parameters, TINY).open(TOKENS, TEXT, {Step()})) as branch:
        done = branch.forward(patches, {}, Step())
    program = compiled(graph)
    assert len(done.widths) == 4
    assert sizes == [program.tensors["d"].size, program.last_inputs()["a"].size]
    assert_equal_passes(parameters, TINY, TEXT, [patches, patches * 1.1], {}, [Step()] * 2)


def test_only_the_model_can_make_traffic_free():
    graph, free = stack(1), DeviceOptions(free_traffic=frozenset([Traffic.WEIGHTS]))
    usual, freed = (
        BranchModel(graph, TINY, TOKENS, TEXT, [Step()], memory).counters(Step(), Sparsity(TOKENS))
        for memory in (None, free)
    )
    assert freed["weights_bytes"] == 0 < usual["weights_bytes"]
    with pytest.raises(UserError, match="free_traffic"):
        RtlBackend(without_values(graph), TINY, free)
