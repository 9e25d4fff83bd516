"""`disc estimate`."""

import json
import shutil
from pathlib import Path

import pytest

from cli.conftest import calibrations, disc, saved  # noqa: F401
from disc.methods import METHODS
from disc_cli.options import parse
from disc_sim.model import traced
from disc_sim.model.shapes import SHAPES
from model.test_profile import assert_layers_sum_to_totals
from released.promises import SAMPLES

pytestmark = pytest.mark.usefixtures("saved")

DOUBT = "from the captured run"
SPARSE = "--steps 3 --method disc --set ctr.threshold=2"


@pytest.fixture
def figures(disc):  # noqa: F811
    def run(line):
        done = disc(f"{line} --json out.json")
        assert done.status == 0, done.err
        return json.loads(Path("out.json").read_text())

    return run


@pytest.fixture
def refusal(disc):  # noqa: F811
    def run(line):
        done = disc(f"estimate {line}")
        assert done.status == 2 and len(done.err.splitlines()) == 1, done.err
        return done.err

    return run


@pytest.mark.parametrize("subject", ["--model dit", "--model pixart --prompt-embeds text"])
def test_it_predicts_what_generate_counts(figures, subject):
    request = f"{subject} {SPARSE} --config tiny --memory-latency 30"
    counted, modelled = figures(f"generate {request} --backend rtl"), figures(f"estimate {request}")
    assert modelled["modelled"] is True and modelled["sparsity_from"] == "golden"
    assert counted.keys() - modelled.keys() == {"backend"}
    for key in ("macs_dense", "macs_executed", "tokens_reused", "attention_sparsity", "peak_macs_per_cycle"):
        assert modelled[key] == counted[key], key
    for key in ("cycles", "utilisation", "dram_bytes", "bytes_by_kind"):
        assert modelled[key] == pytest.approx(counted[key], rel=0.02), key


def test_a_configuration_alone_gives_the_whole_models_answer(figures):
    Path("bare").mkdir()
    shutil.copy("dit/transformer/config.json", "bare")
    stated = "--method disc --tokens-reused 0.6 --attention-sparsity 0.5"
    whole, *others = (
        figures(f"estimate --model {name} {stated}") for name in ("dit", "bare", "bare/config.json")
    )
    assert [each["counters"] for each in others] == [whole["counters"]] * 2
    assert (whole["tokens_reused"], whole["attention_sparsity"]) == pytest.approx((0.6, 0.5), abs=1e-3)
    assert whole["cycles"] < figures(f"estimate --model bare {stated} --tokens-reused 0.1")["cycles"]


@pytest.mark.parametrize("method", ["disc --set ctr.threshold=2", "dstar --set sar.threshold=1", "ctr+fmdq"])
def test_a_trace_gives_nearly_a_golden_runs_answer(disc, figures, method):  # noqa: F811
    request = f"--model dit --steps 3 --guidance 1 --method {method}"
    assert disc(f"capture {request} --layers 0-1 --at-steps 0-2").status == 0
    from_trace, from_run = figures("estimate --trace trace.safetensors"), figures(f"estimate {request}")
    assert from_trace["sparsity_from"] == "trace"
    for key in ("cycles", "macs_executed", "tokens_reused", "attention_sparsity"):
        assert from_trace[key] == pytest.approx(from_run[key], rel=0.05), key


@pytest.mark.parametrize(
    "line",
    [
        "--model dit --method disc --set ctr.threshold=1.8",
        pytest.param(
            "--model pixart --prompt-embeds text --method dstar --set sar.threshold=1", marks=pytest.mark.slow
        ),
    ],
)
def test_one_captured_block_and_step_stand_for_the_run(disc, figures, line):  # noqa: F811
    assert disc(f"capture {line} --steps 6 --at-steps 0,5").status == 0
    from_trace, from_run = (
        figures("estimate --trace trace.safetensors"),
        figures(f"estimate {line} --steps 6"),
    )
    # A capture runs in floats and an estimate on golden. One token more can cost a whole tile.
    assert from_trace["tokens_reused"] == from_run["tokens_reused"]
    for key in ("cycles", "dram_bytes", "macs_executed"):
        assert from_trace[key] == pytest.approx(from_run[key], rel=0.015), key
    assert_layers_sum_to_totals(from_trace)
    assert DOUBT not in disc("estimate --trace trace.safetensors").err


def test_a_trace_that_cannot_know_warns(disc, monkeypatch):  # noqa: F811
    assert disc("capture --model dit --steps 6 --method st --at-steps 1").status == 0
    assert "add 5 to its --at-steps" in disc("estimate --trace trace.safetensors").err
    assert disc("capture --model dit --steps 2 --method st --at-steps 1").status == 0
    monkeypatch.setattr(traced, "_TRUSTED", 0)
    assert "capture more --layers" in disc("estimate --trace trace.safetensors").err
    done = disc(f"estimate --trace {SAMPLES}/traces/disc.safetensors --model {SAMPLES}/pixart")
    assert done.status == 0 and "capture it again" in done.err


@pytest.mark.parametrize(
    ("line", "warned"),
    [
        ("estimate --method ctr --tokens-reused 0 --bandwidth 2", True),
        ("estimate --method ctr --tokens-reused 0.9", False),
        ("estimate --bandwidth 2", False),
        ("compile --method fmdq --set fmdq.fallback=none --bandwidth 2", True),
        ("compile --method ctr", False),
        pytest.param(
            "generate --backend rtl --guidance 1 --method ctr --set ctr.threshold=0 --bandwidth 2",
            True,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_method_that_loses_cycles_is_warned_of(disc, line, warned):  # noqa: F811
    done = disc(f"{line} --model dit --steps 2 --config tiny")
    assert done.status == 0 and ("more cycles than dense" in done.err) == warned


def test_short_sums_that_lose_name_their_cure(disc):  # noqa: F811
    line = "estimate --model dit --steps 2 --method fmdq --mean-width 7 --bandwidth 2 --set fmdq.state="
    assert (
        "--set fmdq.state=exact" in disc(line + "short").err and "than dense" not in disc(line + "exact").err
    )


def test_a_trace_must_fit(disc, refusal):  # noqa: F811
    assert disc(f"capture --model dit {SPARSE} --at-steps 0").status == 0
    assert "--at-steps 1" in refusal("--trace trace.safetensors")
    assert "not this model's" in refusal("--trace trace.safetensors --model demo")
    assert "--steps conflicts" in refusal("--trace trace.safetensors --steps 20")
    shutil.rmtree("dit")
    assert "Give --model" in refusal("--trace trace.safetensors")


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"random"}))
def test_every_method_runs_on_a_shape(figures, method):
    stated = " --tokens-reused 0.5" * method.startswith(("ctr", "disc"))
    stated += " --attention-sparsity 0.5" * method.startswith(("st", "disc", "sar", "dstar"))
    found = figures(
        f"estimate --model pixart/transformer/config.json --method {method}{stated} --height 128 --width 128"
    )
    assert sum(found["cycles_by_cause"].values()) == pytest.approx(found["cycles"])
    useful = found["cycles_by_cause"]["useful"] * found["peak_macs_per_cycle"]
    assert useful == pytest.approx(found["macs_executed"], rel=0.02)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("--model dit-xl-265", "dit-xl-256"),
        ("--model missing.json", "no file"),
        ("--model dit/scheduler/scheduler_config.json", "DDIMScheduler"),
        (
            "--model dit/transformer/config.json --method disc --tokens-reused 0.5",
            "--attention-sparsity SHARE",
        ),
        ("--model dit/transformer/config.json --seed 0", "--seed needs weights"),
        ("--model dit/transformer/config.json --text-tokens 9", "takes no text"),
        ("--model dit --text-tokens 9", "is for shapes"),
        ("--model dit --tokens-reused 0.5", "does not apply to method dense"),
        ("--model dit --method ctr --mean-width 3", "--mean-width does not apply"),
        ("--model dit --method ctr --tokens-reused 0.5 --label 1", "--label changes nothing"),
        ("--model dit --method ctr --tokens-reused 0.5 --set ctr.threshold=1", "only in a golden run"),
        ("--model dit --method ctr --tokens-reused 50", "from 0 to 1"),
        ("--model dit --method random", "method random"),
        ("--model dit --method fmdq --mean-width 4 --config fpga", "slicing"),
        ("--model dit --method fmdq --mean-width 4 --set fmdq.groups=paper", "fmdq.groups=paper"),
    ],
)
def test_nothing_is_accepted_and_ignored(refusal, line, named):
    assert named in refusal(line)


def test_the_help_names_every_shape(capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with pytest.raises(SystemExit):
        parse(["estimate", "--help"])
    shown = capfd.readouterr().out
    assert all(name in shown for name in SHAPES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tokens", "text"), [("dit-xl-256", 256, 0), ("pixart-sigma-2k", 16384, 300)]
)
def test_built_in_shapes_do_the_work_of_their_models(figures, name, tokens, text):
    found, width = figures(f"estimate --model {name} --steps 1 --guidance 1"), 1152
    block = tokens * width * ((14 if text else 12) * width + 2 * (tokens + text))
    assert found["macs_dense"] == pytest.approx(28 * block, rel=0.005)
    assert found["cycles_by_cause"]["useful"] * 256 == pytest.approx(found["macs_dense"], rel=0.005)


def test_an_estimate_needs_no_room_for_the_picture(figures, monkeypatch):
    monkeypatch.setitem(SHAPES, "flux-dev", SHAPES["flux-dev"] | {"num_layers": 1, "num_single_layers": 0})
    monkeypatch.setattr("disc.host.available_memory", lambda: 10**8)
    assert figures("estimate --model flux-dev --steps 1 --config paper")["cycles"] > 0
