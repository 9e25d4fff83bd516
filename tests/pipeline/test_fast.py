"""Method `fast`: its passes, its fitted forecasts and their cache; and method `random`."""

from dataclasses import dataclass, replace
from functools import partial

import diffusers
import numpy as np
import pytest
import torch

import disc
import models
from disc.config import load_config
from disc.device import DeviceOptions
from disc.errors import UserError
from disc.families import import_transformer
from disc.methods import Recipe, fast, load_method
from disc.methods.forecasting import Forecast, History, running_steps
from disc.operators import Step
from disc.pipeline.calibration import fitting, rounding
from disc.pipeline.calibration.placing import Placing
from disc.pipeline.calibration.steering import steering_weights
from disc.pipeline.drawing.branches import Branches
from disc.pipeline.drawing.sampling import Sampler
from disc.pipeline.models.loading import load_model
from disc.reference.backend import FloatBackend
from disc_studies import estimate
from disc_studies.papers.parts import DEMO_FAST_WIDTH
from disc_studies.tradeoffs.candidates import Target, draw_method
from disc_studies.tradeoffs.quality import psnr
from pipeline import folders, pipes

RUN, SKIP = Step(), Step(forecast=True)
SMALL = load_config("small")
SLOW = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::disc.pipeline.calibration.fitting.PoorForecast")


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "PICTURES", 2)
    return load_model(str(folders.save(tmp_path / "model", models.dit(num_layers=1), pipes.scheduler())))


def run(picture, backend="float"):
    return picture.draw(folders.backend_of(picture.model, backend, graph=picture.graph), "")


def test_without_a_fit_the_plan_has_the_passes_asked_for_and_starts_with_one():
    for count in range(1, 40):
        for passes in range(1, 45):
            plan = load_method("fast", {"fast.passes": passes}).plan(count)
            assert plan[0] == RUN and plan.count(RUN) == min(passes, count)
    assert all(load_method("fast").plan(count) == [RUN] * count for count in range(1, 7))


def test_a_forecast_step_takes_no_option_and_no_backend_takes_one(model):
    with pytest.raises(UserError, match="no other option"):
        Step("renew", forecast=True)
    inputs = model.denoiser.inputs(models.condition(model.denoiser), 8, 8)
    with pytest.raises(UserError, match="the host's work"):
        FloatBackend(model.denoiser.graph).open(16, inputs, {RUN, SKIP})


def test_a_step_weighs_its_latent_and_the_passes_and_keeps_the_latest_variance():
    history = History()
    history.add(np.float32([1]), np.float32([10, 7]))
    history.add(np.float32([100]), np.float32([1000, 8]))
    assert history.output(np.float32([0.5]), np.float64([1, 2, 3, 4, 5, 6, 7])).tolist() == [5432.5, 8]


def test_passes_go_where_the_output_changes():
    """The output is constant but for three jumps, so four passes at those make every latent exact."""
    random, jumps = np.random.default_rng(0), [0, 3, 4, 17]
    outputs = random.normal(size=(4, 200))[np.searchsorted(jumps, range(20), "right") - 1]
    outputs += 1e-3 * random.normal(size=outputs.shape)
    placing = Placing(np.cumsum([random.normal(size=200), *outputs], 0), outputs)
    assert placing.best(4) == jumps and placing.best(2, start=5) == [5, 17]
    assert placing.best(20) == list(range(20))


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        ("DDIMScheduler", {}),
        ("DDPMScheduler", {"clip_sample": False}),
        ("EulerAncestralDiscreteScheduler", {}),
        ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True, "prediction_type": "epsilon"}),
        ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
        ("HeunDiscreteScheduler", {}),
        ("UniPCMultistepScheduler", {}),
        ("PNDMScheduler", {}),
        ("LCMScheduler", {}),
    ],
)
def test_a_linear_model_is_forecast_closely_with_any_sampler(model, monkeypatch, sampler, options):
    """Its output mixes the latent and two patterns of the class, so two passes reveal all of it."""

    def linear(branches, latents, timesteps, step):
        time, labels = timesteps[0] / 1000, (each.label for each in branches._conditions)
        patterns = (np.random.default_rng(label).normal(size=(2, 2, 8, 8)) for label in labels)
        return [
            np.float32(time * latent + first * np.sin(4 * time) + second * time**2)
            for latent, (first, second) in zip(latents, patterns, strict=True)
        ]

    def step(values, index, count):
        return RUN if index in (0, 1, 4) else SKIP

    monkeypatch.setattr(Branches, "_pass", linear)
    model = replace(model, scheduler=pipes.scheduler(sampler, **options))
    picture = folders.picture(model, Recipe((), step), steps=10, label=3)
    assert models.snr(run(picture)[0], run(picture.varied(method=load_method("dense")))[0]) > 45


def test_steering_nears_the_goal_through_a_sampler_that_clips(model):
    sampler = Sampler(replace(model, scheduler=diffusers.DDIMScheduler(clip_sample=True)), (8, 8), 4)
    sampler.begin(0, (2, 2, 8, 8))
    noise = np.random.default_rng(0).standard_normal((2, 2, 8, 8), np.float32)
    terms = np.stack([sampler.model_input, noise], 1)
    goal = sampler.trial(terms[:, 0] + 0.1 * noise)
    steered = np.tensordot(terms, steering_weights(sampler, terms, terms[:, 0], goal), (1, 0))
    assert (
        models.snr(sampler.trial(np.float32(steered)), goal)
        > models.snr(sampler.trial(terms[:, 0]), goal) + 6
    )


def test_the_fit_is_made_once_for_a_model_sampler_step_count_and_guidance(model, monkeypatch):
    def fits(model, steps=4, passes=3, **request):
        before = len(made)
        assert folders.picture(model, "fast", {"fast.passes": passes}, steps, **request).forecast
        return made[before:]

    def counted(kind, model, recipe, measure):
        return stored(kind, model, recipe, lambda: made.append(kind) or measure())

    made, stored, both = [], fitting.stored, ["forecast", "trajectories"]
    monkeypatch.setattr(fitting, "stored", counted)
    assert fits(model) == both and fits(model, seed=5, label=3) == [] and fits(model, passes=2) == both[:1]
    assert fits(model, steps=5) == fits(model, guidance=1) == both
    assert fits(replace(model, scheduler=pipes.scheduler(beta_end=0.01))) == both
    model.transformer.proj_out_2.bias.data[0] += 1
    assert fits(model) == both


def test_the_figures_count_the_host_and_a_poor_fit_warns(model):
    picture = folders.picture(model, "fast", {"fast.passes": 1}, steps=6)
    with pytest.warns(fitting.PoorForecast, match=r"expected PSNR is only .* 1 of 6 .* raise fast\.passes"):
        figures = run(picture, "golden")[1].figures(1)
    assert figures["expected_psnr"] == picture.forecast.expected_psnr < 25 and figures["steps_forecast"] == 5
    assert figures["host_macs"] == 2 * 6 * 3 * np.prod(picture.shape)  # branches, steps and terms
    stated = estimate(model.name, method="fast", settings={"fast.passes": 1}, steps=6, mean_width=4).figures
    for key in ("host_macs", "macs_dense", "steps_forecast"):
        assert stated[key] == figures[key]


@dataclass
class Trials:
    """Each doubling of the passes gives `gain` decibels."""

    count: int
    at_eight: float
    gain: float
    flattery: float = 0
    tried: int = 0

    def with_passes(self, passes):
        self.tried += 1
        return Forecast([RUN] * passes, np.zeros(0), self.at_eight + self.gain * np.log2(passes / 8))

    def on_other_pictures(self, forecast):
        return replace(forecast, expected_psnr=forecast.expected_psnr - self.flattery)


@pytest.mark.parametrize(
    ("count", "at_eight", "gain", "passes"),
    [
        (50, 50, 12, 4),
        (50, 50, 6, 2),
        (50, 46, 30, 7),
        (28, 45, 15, 6),
        (50, 37, 12, 7),
        (20, 39, 12, 6),
        (50, 24, 10, 14),
        (12, 10, 10, 9),
    ],
)
def test_the_default_takes_more_passes_if_it_must_and_fewer_if_it_can(count, at_eight, gain, passes):
    trials = Trials(count, at_eight, gain)
    assert len(fast.choose({}, trials).plan) == passes and trials.tried <= 4


def test_passes_that_had_to_be_added_are_judged_on_other_pictures():
    chosen = fast.choose({}, Trials(50, 24, 10, flattery=6))
    assert len(chosen.plan) > 14
    assert fast.LEAST_PSNR <= chosen.expected_psnr == pytest.approx(18 + 10 * np.log2(len(chosen.plan) / 8))


def test_each_layers_error_gets_its_share_of_the_macs_at_the_same_mean_width():
    errors, macs = np.array([1, 4, 4, 2.0]), np.array([1, 1, 4, 3.0])
    factors = rounding.step_factors(errors, macs)
    np.testing.assert_allclose(errors * factors**2 / macs, (errors * factors**2).sum() / macs.sum())
    assert np.log2(factors) @ macs == pytest.approx(0, abs=0.01)
    np.testing.assert_allclose(rounding.step_factors(np.array([0, 1.0]), np.ones(2)), [4, 1 / 4])


def test_a_layer_that_hardly_matters_gets_the_coarsest_step(model):
    with torch.no_grad():
        model.transformer.transformer_blocks[0].attn1.to_out[0].weight *= 1e-4
    model = replace(model, denoiser=import_transformer(model.transformer))
    steps = folders.picture(model, "fast", {"fmdq.step": 0.1}).graph.coarse
    assert steps["blocks.0.attn.norm"] == steps["blocks.0.attn.mix"] == pytest.approx(0.4)
    assert max(steps["blocks.0.ffn.norm"], steps["blocks.0.ffn.hidden"]) < 0.1


def test_a_method_of_ones_own_keeps_its_steps_and_gets_a_fit(model):
    def step(values, index, count):
        return SKIP if index % 2 else Step("reuse", 1e-6) if index else Step("renew")

    picture = folders.picture(model, Recipe((), step), steps=6)
    assert running_steps(picture.plan) == [0, 2, 4] and run(picture)[1].forecast_steps == {1, 3, 5}


def test_without_slicing_it_runs_plainly_unless_differences_are_forced(model):
    def cycles(method, steps, **more):
        return estimate(model.name, method=method, steps=steps, config="fpga", **more).cycles

    assert cycles("fast", 20, mean_width=4) == cycles("dense", 6)
    with pytest.raises(UserError, match="slicing"):
        cycles("fast", 20, mean_width=4, settings={"fmdq.fallback": "none"})


@pytest.mark.parametrize("options", [{"timesteps": [*range(999, 994, -1), 500, 100]}, {"eta": 1.0}])
def test_a_pipeline_is_fitted_for_its_own_timesteps_guidance_and_noise(monkeypatch, options):
    monkeypatch.setattr(fitting, "PICTURES", 2)
    kind = "DDIMScheduler" if "eta" in options else "DPMSolverMultistepScheduler"
    pipe = pipes.pipeline(models.pixart(num_layers=1), pipes.scheduler(kind))
    dense = pipes.draw(pipe, 7, guidance_scale=1, **options)
    disc.accelerate(pipe, "fast", "float", settings={"fast.passes": 4})
    got, figures = pipes.draw(pipe, 7, guidance_scale=1, **options), disc.report(pipe)
    measured = models.snr(got, dense) + 12  # a latent's range counts as four times its size
    assert figures["steps_forecast"] == 3 and measured == pytest.approx(figures["expected_psnr"], abs=3)


@SLOW
@pytest.mark.parametrize(
    ("kind", "options", "least"),
    [
        (diffusers.DDIMScheduler, {}, 33),
        (diffusers.DDIMScheduler, {"clip_sample": True}, 28),
        (diffusers.EulerAncestralDiscreteScheduler, {}, 28),
        (diffusers.DPMSolverMultistepScheduler, {"use_karras_sigmas": True}, 28),
    ],
)
def test_the_demo_reaches_about_the_expected_psnr(kind, options, least):
    model = load_model("demo")
    model = replace(model, scheduler=kind.from_config(model.scheduler.config, **options))
    pictures = [folders.picture(model, "fast", steps=20, seed=900 + at, label=at) for at in range(4)]
    dense = [run(each.varied(method=load_method("dense")))[0] for each in pictures]
    mean = np.mean(
        [psnr(run(each, "golden")[0], wanted) for each, wanted in zip(pictures, dense, strict=True)]
    )
    assert mean > least and mean == pytest.approx(pictures[0].forecast.expected_psnr, abs=5)


@SLOW
@pytest.mark.parametrize(
    ("name", "steps", "speed_up"),
    [("demo", 50, 8), ("demo-text", 50, 8), ("demo-flux", 28, 4), ("demo-video", 28, 4)],
)
def test_the_defaults_keep_their_speed_up(name, steps, speed_up):
    """The margin is thin on demo-text, so a compiler that favours dense passes would lose it."""
    scene, target = folders.picture(load_model(name), "dense", steps=steps), Target(SMALL, DeviceOptions())
    (drawn,) = draw_method(load_method("fast"), "golden", target, [scene])
    assert target.dense_cycles(scene) > speed_up * drawn.cycles


@SLOW
def test_the_smallest_named_model_gains_from_differences_on_the_large_chip():
    step = partial(estimate, "dit-xl-256", config="dstar-chip", bandwidth=1500, steps=1)
    assert step(method="fast", mean_width=DEMO_FAST_WIDTH).cycles < 0.99 * step().cycles


@pytest.mark.parametrize("steps", [1, 2, 4])
def test_few_steps_take_less_work_than_dense(tmp_path, steps):
    picture = folders.picture(folders.save(tmp_path / "model", models.awkward_dit()), "fast", steps=steps)
    _, tally = picture.draw(folders.backend_of(picture.model, "golden", graph=picture.graph), "")
    assert tally.macs_executed < tally.macs_dense and not tally.forecast_steps


def test_random_reuse_has_its_rate_and_only_floats(tmp_path):
    folder = folders.save(tmp_path / "model", models.dit())
    picture = folders.picture(folder, "random", {"random.reused": 0.75})
    _, tally = picture.draw(folders.backend_of(picture.model, "float", graph=picture.graph), "")
    assert tally.figures(1)["tokens_reused"] == 0.75
    with pytest.raises(UserError, match="at random"):
        folders.backend_of(picture.model, "golden", graph=picture.graph)
