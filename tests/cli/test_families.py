"""The commands on the families with joint streams or video."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import models
from disc.pipeline.models.decoding import to_frames
from disc.pipeline.models.loading import load_model
from disc_studies.tradeoffs import scenes
from families import pipelines


def scene(family):
    pipelines.save(Path("m"), family)
    flags = " ".join(f"--{key} {value}" for key, value in pipelines.request(family).items())
    return f"--model m --prompt-embeds m/prompt.safetensors {flags}"


@pytest.fixture
def figures(disc):
    def run(line):
        done = disc(f"{line} --json f.json")
        assert done.status == 0, done.err
        return json.loads(Path("f.json").read_text())

    return run


def test_a_video_is_written_frame_by_frame(disc):
    line = f"generate {scene('wan')} --steps 1 --backend float"
    assert "only one frame" in disc(f"{line} -o v.jpg").err
    assert disc(line).status == 0 and Image.open("disc.gif").n_frames == 5
    for name in ("v.webp", "v.png"):
        assert disc(f"{line} --latents l.npy -o {name}").status == 0
        frames = [np.array(each.convert("RGB")) for each in ImageSequence.Iterator(Image.open(name))]
        np.testing.assert_array_equal(frames, to_frames(np.load("l.npy"), load_model("m").decoder))
    assert disc(f"{line} --frames 1 -o v.jpg").status == 0
    assert "leave out --frames" in disc("generate --frames 2").err


@pytest.mark.slow
@pytest.mark.parametrize("family", models.FAMILIES)
def test_the_estimates_agree_with_a_run(disc, figures, family):
    request = f"{scene(family)} --steps 3 --method disc"
    run, modelled = figures(f"generate {request}"), figures(f"estimate {request} --config tiny")
    assert modelled["macs_executed"] == run["macs_executed"] < run["macs_dense"]
    assert modelled.get("frames") == pipelines.request(family).get("frames")
    last = max(load_model("m").denoiser.graph.blocks)
    for blocks, within in ((f"0-{last}", 0.1), (last if family.startswith("flux") else 0, 0.3)):
        assert disc(f"capture {request} --layers {blocks} --at-steps 0-2").status == 0
        traced = figures("estimate --trace trace.safetensors --config tiny")
        assert traced["cycles"] == pytest.approx(modelled["cycles"], rel=within)


@pytest.mark.slow
@pytest.mark.parametrize("family", models.FAMILIES)
def test_the_rtl_equals_golden_in_a_comparison_and_a_replay(disc, figures, family):
    request = f"{scene(family)} --steps 2 --method disc"
    assert figures(f"compare {request} --config tiny")["equal"]
    assert disc(f"capture {request} --layers 0-{max(load_model('m').denoiser.graph.blocks)}").status == 0
    assert figures("replay trace.safetensors --config tiny")["equal"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["sd3.5", "flux-dev", "latte", "wan", "qwen-image"])
def test_a_report_and_a_search(figures, family, monkeypatch):
    monkeypatch.setattr(scenes, "CONVERGED_STEPS", 4)
    request = f"{scene(family)} --steps 3 --backend float"
    survey = figures(f"compare {request} --report r.html")
    points = {each["series"]: each for each in survey["points"]}
    assert points["dense"]["ssim_dense"] == pytest.approx(1) and points["disc"]["ssim_dense"] < 1
    assert all(text in Path("r.html").read_text() for text in ("Token masks", "Attention masks", "balance"))
    assert any("left out at steps=1" in each for each in survey["left_out"]) == (family == "qwen-image")
    tuned = figures(f"tune {request} --psnr 1 --seeds 1 --methods fast --trials 5")
    assert tuned["settings"]["fast.passes"] == 1 and tuned["cycles"] < tuned["dense_cycles"]


def test_a_schedule_without_finite_timesteps_is_refused(disc):
    done = disc(f"generate {scene('qwen-image')} --steps 1 --backend float")
    assert done.status == 2 and "cannot take 1 steps" in done.err


def test_a_program_of_flux_holds_its_guidance_and_is_listed(disc):
    line = f"compile {scene('flux-dev')} --steps 1 --config tiny"
    done = disc(f"{line} -o a.disc --listing")
    assert done.status == 0 and "blocks.0.attn.q_rotated" in done.out
    assert disc(f"{line} -o b.disc --guidance 5").status == 0
    assert Path("a.disc").read_bytes() != Path("b.disc").read_bytes()
    assert "no null branch" in disc(f"{line} --unconditional").err
