import signal

import numpy as np
import pytest
import pytorch_lightning as pl

from rpvbnn.training.plan import members_at
from rpvbnn.training.stacks import cut_to_fit, train_members


def at(problem, *dims):
    return [member for dim in dims for member in members_at(problem, dim)]


def train(problem, members, **options):
    stacks = train_members(problem, members, **options)
    return {result.member: (result, fitted) for stack in stacks for result, fitted in stack}


def assert_same(some, reference):
    for member, (result, fitted) in some.items():
        assert result.elbo.value == pytest.approx(reference[member][0].elbo.value, rel=1e-5)
        np.testing.assert_allclose(result.curve, reference[member][0].curve, rtol=1e-4)
        np.testing.assert_allclose(fitted.network.mu, reference[member][1].network.mu, atol=1e-3)


@pytest.mark.parametrize("method", ["paper", "guided"])
def test_a_member_is_unchanged_by_its_neighbours(make_problem, method):
    together = train(problem := make_problem(method), at(problem, 2, 5, 9))
    alone = train(problem := make_problem(method), at(problem, 5)[-1:])
    assert_same(alone, together)


def test_the_memory_budget_cuts_stacks_and_changes_nothing(make_problem):
    roomy, tight = make_problem(), make_problem(trainer__memory_gb=1e-4)
    members = at(roomy, *range(1, 9))
    assert len(cut_to_fit(roomy, members)) == 1
    assert len(cut_to_fit(tight, members)) > 1
    cut = train(tight, members)
    assert set(cut) == set(members)
    assert_same(cut, train(roomy, members))


@pytest.mark.parametrize("epoch", [12, 30])
def test_a_resumed_fit_ends_where_the_whole_one_does(make_problem, epoch):
    class Keep(pl.Callback):
        def on_train_batch_end(self, trainer, module, *rest):
            if module.epoch == epoch:
                self.states = module.checkpoints()

    problem, keep = make_problem(trainer__batch_size=16), Keep()
    members = at(problem, 2, 5)
    whole = train(problem, members, callbacks=[keep])
    resumed = train(problem, members, resume={members[0]: keep.states[members[0]]})
    assert set(resumed) == set(members)
    assert_same(resumed, whole)


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_signals_are_not_mistaken_for_success(make_problem, number, raised):
    class Interrupt(pl.Callback):
        def on_train_batch_end(self, *arguments):
            signal.raise_signal(number)

    problem = make_problem()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(raised) as caught:
            train(problem, at(problem, 2), callbacks=[Interrupt()])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert getattr(caught.value, "code", 143) == 143
