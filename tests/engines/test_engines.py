"""The fast engines against autograd in float64."""

import numpy as np
import pytest
import torch

from rpvbnn.engines.cpu.engine import CpuEngine
from rpvbnn.nn.noise import ELBO_DRAWS
from rpvbnn.settings import ACTIVATIONS, ElboSettings
from tests.engines.conftest import EVIDENCE, elbos_of, slow_in_the_interpreter

VARIANTS = {
    **{activation: {"activation": activation} for activation in ACTIVATIONS},
    "no hidden layer": {"depth": 0},
    "no hidden layer, classes": {"depth": 0, "classes": 4},
    "two hidden layers": {"depth": 2, "activation": "tanh"},
    "two hidden layers, classes": {"depth": 2, "classes": 3, "activation": "sigmoid"},
    "one hidden unit": {"depth": 2, "hidden": 1},
    "register tiles": {"dims": (3, 9, 14), "hidden": 32, "depth": 2, "rows": 301},
    "register tiles, batches": {"hidden": 16, "depth": 2, "classes": 3, "batch_size": 9},
    "minibatches": {"rows": 31, "batch_size": 12, "classes": 3},
    "many rows": {"rows": 300},
    "many rows, classes": {"rows": 530, "batch_size": 270, "classes": 3},
    "wide": {"dims": (70,), "hidden": 70, "classes": 35, "init_rho": -4.0},
    "samples": {"mc_samples": 3},
    "several members": {"dims": (17, 1), "mc_samples": 2},
    "row weights": {"weighted": True},
    "row weights, classes": {"weighted": True, "classes": 3, "batch_size": 15},
    "fan-in prior": {"fan_in_prior": True, "prior_std": 0.7},
    "tempered": {"kl_weight": 0.3, "kl_warmup": 0.5},
    "narrow posterior": {"init_rho": -18.0},
    "broad posterior": {"init_rho": 1.0, "depth": 0},
    "input prior": {"learn_input_prior": True, "classes": 3},
    "linear path": {"linear_path": True},
    "linear path, classes": {"linear_path": True, "depth": 2, "classes": 3},
    "learnt scale": {"learn_scale": True},
    "learnt scale, classes": {"learn_scale": True, "depth": 2, "classes": 3},
    "evidence": {**EVIDENCE, "dims": (17, 1), "weighted": True, "mc_samples": 2},
    "evidence, no hidden layer": {**EVIDENCE, "depth": 0, "classes": 3},
    "evidence, fan-in prior": {**EVIDENCE, "depth": 2, "fan_in_prior": True, "prior_std": 0.7},
    "evidence, uneven batches": {**EVIDENCE, "rows": 31, "batch_size": 12, "classes": 3},
    "evidence, register tiles": {**EVIDENCE, "dims": (9,), "hidden": 28, "classes": 4, "rows": 301},
    "evidence, more classes than units": {**EVIDENCE, "hidden": 2, "classes": 19},
    "evidence, input prior": {**EVIDENCE, "learn_input_prior": True, "classes": 3},
}


@pytest.fixture(params=VARIANTS)
def variant(request, case, fast):
    if fast.name != "cpu" and request.param.endswith("input prior"):
        pytest.skip("falls back to autograd")
    return case.but(dims=(3,)).but(**VARIANTS[request.param])


def relative_error(got, wanted):
    """The worst member's."""
    got, wanted = (np.array(x.tolist()).reshape(len(x), -1) for x in (got, wanted))
    return (np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max()


def state(engine):
    stack = engine.stack
    return torch.stack([stack.mu, stack.rho, *engine.moments]).detach().cpu()


def test_gradients_match_autograd(fast, variant):
    variant = variant.but(max_epochs=1)
    engine, reference = fast(variant), variant.reference()
    fit, wanted_fit = engine.train(range(1)), reference.train(range(1))
    # Only a real GPU rounds to TF32.
    tolerance = 0.03 if fast.name == "cuda" else 2e-5
    assert relative_error(fit, wanted_fit) < tolerance
    # After one step, Adam's first moment is a tenth of the gradient.
    for got, wanted in zip(engine.moments, reference.moments, strict=True):
        assert relative_error(got, wanted) < tolerance


def test_likelihood_draws_and_kl_match_autograd(fast, variant):
    engine, reference = fast(variant), variant.reference()
    members, draws = [len(variant.dims) - 1], range(ELBO_DRAWS + 5, ELBO_DRAWS + 7)
    wanted = reference.log_likelihood(members, draws)
    np.testing.assert_allclose(engine.log_likelihood(members, draws), wanted, rtol=1e-5)
    np.testing.assert_allclose(engine.kl(), reference.kl(), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_linear_path_reaches_the_outputs_for_other_rows(case, classes):
    case, x = case.but(classes=classes, **EVIDENCE), torch.linspace(-2, 2, 200).view(40, 5)
    wanted = case.reference().outputs(1, x.double(), range(2))
    assert relative_error(CpuEngine(*case.parts()).outputs(1, x, range(2)), wanted) < 1e-5


def assert_same_fit(fast, case):
    engine, reference, start = fast(case), case.reference(), state(case.reference())
    epochs = range(engine.schedule.first, engine.schedule.epochs)
    tolerance = 0.1 if fast.name == "cuda" else 1e-3
    assert relative_error(engine.train(epochs), reference.train(epochs)) < tolerance
    for got, wanted in zip(state(engine) - start, state(reference) - start, strict=True):
        assert relative_error(got, wanted) < tolerance


@slow_in_the_interpreter
def test_whole_fits_match_autograd(fast, variant):
    assert_same_fit(fast, variant.but(max_epochs=3 if fast.name == "interpreter" else 15))


def test_a_fit_with_every_option_matches_autograd(fast, case):
    model = {"depth": 2, "classes": 3, "fan_in_prior": True, "weighted": True}
    trainer = {"max_epochs": 3, "batch_size": 16, "mc_samples": 2, "kl_warmup": 0.5}
    assert_same_fit(fast, case.but(dims=(3,), rows=31, **model, **trainer))


def test_a_further_round_matches_autograd(fast, case):
    trainer = {"max_epochs": None, "batch_size": 16, "kl_warmup": 0.5}
    assert_same_fit(fast, case.but(dims=(3,), rows=31, round=1, **trainer, **EVIDENCE))


@pytest.mark.slow
def test_long_fits_match_autograd(fast, case):
    assert_same_fit(fast, case.but(max_epochs=100, batch_size=16, classes=3, kl_warmup=0.3))


@pytest.mark.parametrize("model", [{}, EVIDENCE], ids=["paper", "evidence"])
def test_neighbours_do_not_change_a_member(fast, case, model):
    case = case.but(max_epochs=2, mc_samples=2, **model)
    alone, among = fast(case.but(dims=(5,))), fast(case.but(dims=(20, 5)))
    assert alone.train(range(2))[0] == pytest.approx(among.train(range(2))[1], rel=1e-12)
    size = alone.stack.mu.shape[1]
    assert torch.equal(state(alone)[:, 0], state(among)[:, 1, :size])
    assert not state(among)[:, 1, size:].any()
    settings = ElboSettings(tolerance=0, max_samples=2)
    wanted = elbos_of(alone, settings)[0].value
    assert elbos_of(among, settings)[1].value == pytest.approx(wanted, rel=1e-12)


def test_threads_do_not_change_a_member(case):
    case = case.but(dims=(1, 2, 3, 4, 5), rows=300)
    serial, threaded = CpuEngine(*case.parts()), CpuEngine(*case.parts())
    wanted = serial.train(range(4))
    torch.set_num_threads(3)
    np.testing.assert_array_equal(threaded.train(range(4)), wanted)
    assert torch.equal(state(threaded), state(serial))


def test_where_epochs_are_cut_changes_nothing(fast, case):
    case = case.but(dims=(3,), max_epochs=3, batch_size=16, kl_warmup=0.5)
    whole, cut = fast(case), fast(case)
    wanted = whole.train(range(3))
    cut.train(range(1))
    resumed = fast.engine(cut.stack, cut.moments, cut.rows, cut.schedule)
    assert resumed.train(range(1, 3)) == wanted
    assert torch.equal(state(resumed), state(whole))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "model", [{"activation": "relu"}, {}, EVIDENCE], ids=["relu", "silu", "evidence"]
)
def test_a_diverging_member_leaves_the_others_alone(fast, case, model):
    case = case.but(max_epochs=2, **model)
    healthy, mixed = fast(case), fast(case)
    with torch.no_grad():
        mixed.stack.mu[0][mixed.stack.mask[0]] = 1e30
    for engine in (healthy, mixed):
        engine.train(range(2))
    assert torch.equal(state(mixed)[:, 1], state(healthy)[:, 1])
    diverged, sound = elbos_of(mixed, ElboSettings(tolerance=0, max_samples=2))
    assert not np.isfinite(diverged.value)
    assert np.isfinite(sound.value)


def test_small_gpu_buffers_change_nothing(fast, case, monkeypatch):
    if fast.name == "cpu":
        pytest.skip("has no such buffers")
    case, draws = case.but(dims=(3,), rows=70, max_epochs=3, batch_size=40), range(9, 12)
    roomy = fast(case)
    wanted = roomy.train(range(3)), roomy.log_likelihood([0], draws)
    monkeypatch.setattr("rpvbnn.engines.gpu.engine._PLANNED_ROWS", 1)
    monkeypatch.setattr("rpvbnn.engines.gpu.engine._FLOATS_AT_ONCE", 300)
    tight = fast(case)
    assert tight.train(range(3)) == wanted[0]
    np.testing.assert_allclose(tight.log_likelihood([0], draws), wanted[1], rtol=1e-12)
