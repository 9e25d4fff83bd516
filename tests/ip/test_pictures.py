"""`disc compile --picture` and `disc_draw`."""

import random
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import diffusers
import numpy as np
import pytest
from safetensors.torch import save_file

import models
from damage import damaged
from disc.config import PRESETS
from disc.device.program_file import field_offsets, read_weights_id, write_program
from disc.dram import load_dram
from disc.errors import UserError
from disc.pipeline.compiling import compile_branch, compile_picture
from disc.pipeline.compiling.replaying import SAMPLER_TOLERANCE, replay
from disc.pipeline.drawing.pictures import Picture
from disc.pipeline.models.loading import load_model
from equality import FOUR_CORES
from families import pipelines
from ip.hosts import HERE, build_host, cc, draw, link_host
from pipeline import folders

pytestmark = pytest.mark.usefixtures("disc")  # which leaves the checkout
TINY, slow = PRESETS["tiny"], pytest.mark.slow
RELEASED = Path(__file__).parents[1] / "released/samples/programs"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return build_host(tmp_path_factory.mktemp("host"), TINY)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return link_host(tmp_path_factory.mktemp("noisy"), TINY)


@pytest.fixture(scope="module")
def dit(tmp_path_factory):
    folder = folders.save(tmp_path_factory.mktemp("dit"), models.awkward_dit(num_layers=1))
    return load_model(str(folder))


def sampled_by(model, name, **options):
    return replace(model, scheduler=getattr(diffusers, f"{name}Scheduler")(**options))


def save(program, path="program.disc", **options):
    with Path(path).open("wb") as file:
        write_program(file, program, **options)
    return program


def assert_golden(picture, passes, latent):
    found = replay(picture, passes, latent, folders.backend_of(picture.model, "golden", graph=picture.graph))
    assert found.differing == 0 and found.sampler_error < SAMPLER_TOLERANCE
    assert {each.branch for each in passes} == set(range(len(picture.conditions)))


def test_samplers_follow_diffusers_in_little_memory(dit, noisy):
    for name, options, steps, vectors in (
        ("DDIM", {}, 6, 3),  # it clips
        ("DDIM", dict(clip_sample=False, prediction_type="v_prediction", timestep_spacing="trailing"), 20, 2),
        ("EulerDiscrete", {}, 6, 2),
        ("DPMSolverMultistep", {}, 12, 3),
        ("UniPCMultistep", {}, 12, 4),
    ):
        picture = folders.picture(sampled_by(dit, name, **options), steps=steps, guidance=4, seed=11)
        assert save(compile_picture(picture, TINY)).history <= vectors, name
        assert replay(picture, *draw(noisy, picture)).sampler_error < SAMPLER_TOLERANCE, name


@slow
@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("DDIM", dict(clip_sample=False), 1),
        ("DDIM", dict(clip_sample=False), 100),
        ("DDIM", dict(clip_sample_range=2.5, prediction_type="sample"), 2),
        ("EulerDiscrete", dict(use_karras_sigmas=True), 50),
        ("DPMSolverMultistep", dict(solver_order=3, use_karras_sigmas=True), 50),
        ("DPMSolverSinglestep", {}, 9),
        ("UniPCMultistep", dict(solver_order=3), 50),
        ("HeunDiscrete", {}, 7),
        ("LMSDiscrete", {}, 9),
        ("PNDM", {}, 9),
        ("DEISMultistep", {}, 9),
    ],
)
def test_more_samplers(dit, noisy, name, options, steps):
    picture = folders.picture(sampled_by(dit, name, **options), steps=steps, guidance=7.5, seed=11)
    assert save(compile_picture(picture, TINY)).history <= 8
    assert replay(picture, *draw(noisy, picture)).sampler_error < SAMPLER_TOLERANCE


def test_what_is_not_linear_is_refused_by_name(dit):
    for name, options, cause in (
        ("DDIM", dict(thresholding=True), "DDIMScheduler's thresholding"),
        ("EulerAncestralDiscrete", {}, "EulerAncestralDiscreteScheduler adds fresh noise"),
    ):
        picture = folders.picture(sampled_by(dit, name, **options))
        with pytest.raises(UserError, match=f"{cause}.*disc_forward"):
            compile_picture(picture, TINY)
    assert compile_branch(picture, picture.conditions[0], TINY).history == 0

    class Bent(diffusers.DDIMScheduler):
        def scale_model_input(self, sample, timestep=None):
            return sample + 1e-3 * sample.abs()

    with pytest.raises(UserError, match="Bent is not linear"):
        compile_picture(folders.picture(replace(dit, scheduler=Bent())), TINY)


@pytest.mark.parametrize(
    ("method", "steps"),
    [("disc", 3), *(pytest.param(*each, marks=slow) for each in (("dstar", 3), ("fast", 12)))],
)
def test_every_pass_equals_golden(dit, host, method, steps):
    picture = folders.picture(dit, method, steps=steps, guidance=3, label=2, seed=4)
    save(compile_picture(picture, TINY))
    passes, latent = draw(host, picture)
    assert_golden(picture, passes, latent)
    passes[-1].output[0, 0, 0] += 1e-3  # the check can fail
    found = replay(picture, passes, latent, folders.backend_of(dit, "golden", graph=picture.graph))
    assert found.differing == 1
    assert replay(picture, passes, latent + 1e-3).sampler_error > SAMPLER_TOLERANCE


@slow
@pytest.mark.parametrize("family", models.FAMILIES)
def test_every_family(host, family):
    pipelines.save(Path("m"), family)
    request = pipelines.request(family) | {"prompt_embeds": Path("m/prompt.safetensors")}
    picture = folders.picture(load_model("m"), "disc", steps=3, **request)
    save(compile_picture(picture, TINY))
    assert_golden(picture, *draw(host, picture))


@slow
def test_several_cores(dit, tmp_path):
    picture = folders.picture(dit, "disc", steps=2, guidance=3)
    save(compile_picture(picture, FOUR_CORES))
    assert_golden(picture, *draw(build_host(tmp_path, FOUR_CORES), picture))


@slow
@pytest.mark.parametrize("family", models.FAMILIES)
def test_the_weights_depend_on_no_size_step_count_or_memory(family):
    pipelines.save(Path("m"), family)
    model, request = (
        load_model("m"),
        pipelines.request(family) | {"prompt_embeds": Path("m/prompt.safetensors")},
    )
    first = folders.picture(model, "disc", steps=2, **request)
    longer = [replace(each, text=np.tile(each.text, (3, 1)), text_places=None) for each in first.conditions]
    second = Picture(first.model, replace(first.request, steps=3, width=2 * first.pixels[1]), longer)
    for config in (TINY, PRESETS["disc-chip"]):
        programs = compile_picture(first, config), compile_picture(second, config, load_dram("ddr4"))
        assert programs[0].weights_id == programs[1].weights_id


@slow
def test_rows_longer_than_the_drivers_buffer(host):
    folders.save(Path("m"), models.dit(num_layers=1, in_channels=33, patch_size=4, sample_size=8))
    picture = folders.picture(load_model("m"), steps=1, guidance=2)
    save(compile_picture(picture, TINY))
    assert_golden(picture, *draw(host, picture))


def test_branches_and_prompts_share_the_weights(disc, host):
    folders.save(Path("m"), models.pixart(num_layers=1))
    for name, tokens in (("first", 9), ("second", 14)):
        save_file(folders.embeddings(tokens=tokens), name)
    line = "compile --model m --steps 1 --config tiny --picture --guidance 3 --prompt-embeds"
    assert disc(f"{line} first -o first.disc").status == 0
    assert disc(f"{line} second -o second.disc --weights-from first.disc").status == 0
    picture = folders.picture(load_model("m"), steps=1, guidance=3, prompt_embeds=Path("second"))
    assert_golden(picture, *draw(host, picture, "second.disc", weights=["first.disc"]))
    assert "weights are not in the memory" in host(np.zeros(picture.shape), "second.disc", more=[-1]).stderr

    program = save(compile_picture(picture, TINY), "whole.disc")
    weights = sum(each.size for each in program.weights() if each.contents)
    assert 0 < Path("whole.disc").stat().st_size - Path("second.disc").stat().st_size - weights < weights / 10
    own, null = (
        {at for region, at in each.addresses.items() if region.is_weights} for each in program.branches
    )
    assert own == null and len(own) > 10

    for more, message in (
        ("--config small --weights-from first.disc", "has other weights"),
        ("--weights-from first", "not a program"),
        (f"--weights-from {RELEASED / 'disc.disc'}", "compile it again"),
        ("--weights-from first.disc -o first.disc", "an input of this command"),
    ):
        done = disc(f"{line} second {more}")
        assert done.status == 2 and message in done.err


def test_a_step_can_cancel_and_the_kinds_are_told_apart(dit, noisy):
    picture, noise = folders.picture(dit, steps=4, guidance=2), np.zeros((3, 10, 10))
    save(compile_picture(picture, TINY))
    done = noisy(noise, more=[1])
    assert "cancelled" in done.stderr and [line[:3] for line in done.stdout.splitlines()] == [
        "0 0",
        "0 1",
        "1 0",
        "1 1",
    ]
    assert "NaN" in noisy(noise + np.inf, more=[-1]).stderr
    assert "--picture" in noisy(noise).stderr
    save(compile_branch(picture, picture.conditions[0], TINY))
    assert "--picture" in noisy(noise, more=[-1]).stderr


@pytest.mark.parametrize("rounds", [300, pytest.param(10_000, marks=slow)])
def test_damaged_files_are_refused_or_stay_in_bounds(dit, tmp_path, rounds):
    picture = folders.picture(dit, guidance=2, width=4, height=4)
    save(compile_picture(picture, TINY), "picture.disc")
    save(compile_branch(picture, picture.conditions[0], TINY), "branch.disc")
    cc(tmp_path, TINY, "-fsanitize=address", HERE / "damage.c", "-o", "damage")
    for path in (Path("picture.disc"), Path("branch.disc"), RELEASED / "fast.disc"):
        command = ["./damage", path, str(tables_end(path.read_bytes())), str(rounds)]
        done = subprocess.run(command, capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
        assert (done.returncode, done.stderr) == (0, "")
        refused, ran = map(int, done.stdout.split())
        assert refused > rounds / 10 and ran > rounds / 10


def test_a_damaged_file_gives_its_weights_id_or_is_refused():
    whole, path, refused = (RELEASED / "picture-2.disc").read_bytes(), Path("damaged.disc"), 0
    start = field_offsets("header")["bytes"]
    for seed in range(2000):
        path.write_bytes(data := damaged(whole, random.Random(seed), reach=2 * start))
        try:
            assert read_weights_id(path) == data[start : start + 16] and data[:12] == whole[:12]
        except UserError as error:
            assert "damaged.disc" in str(error)
            refused += 1
    assert 200 < refused < 1800


def tables_end(program):
    """The segments' bytes follow the tables, and take the rest of the file."""
    header = field_offsets("header")
    version, patch, ins, outs, steps, count = (
        struct.unpack_from("<I", program, header[name])[0]
        for name in ("version", "patch", "in_channels", "out_channels", "steps", "segments")
    )
    sizes = {name: field_offsets(name)["bytes"] for name in ("plan", "column", "step", "stage", "segment")}
    start = header["bytes"] + (ins + outs) * patch**2 * sizes["column"]
    start += steps * sizes["step"] if version == 1 else sizes["plan"] + steps * sizes["stage"]
    segments = struct.iter_unpack("<QQQ", program[start:][: count * sizes["segment"]])
    return min(source for _, _, source in segments if source)
