"""Jobs in threads share their work, and leave the results as they are."""

import threading

import numpy as np
import pytest
import torch

from rpvbnn import RPVBNNClassifier
from rpvbnn.projections.guide import Guide
from rpvbnn.threads import map_in_threads, map_products, small_matrices


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_a_job_starts_no_threads_of_its_own(two_threads):
    assert map_in_threads(lambda _: torch.get_num_threads(), range(2)) == [1, 1]
    with small_matrices():
        assert map_products(lambda _: torch.get_num_threads(), range(2)) == [1, 1]
    assert map_products(lambda _: torch.get_num_threads(), range(2)) == [2, 2]


def test_threads_that_ask_at_the_same_time_share_one_computation(two_threads):
    guide, calls = Guide(*[None] * 7), []
    both_ask, second_call = threading.Barrier(2), threading.Event()

    def compute(_):
        calls.append(object())
        if len(calls) > 1:
            second_call.set()
        second_call.wait(0.1)
        return calls[-1]

    def ask(_):
        both_ask.wait(10)
        return guide.once(compute)

    assert map_in_threads(ask, range(2)) == calls * 2


def test_a_small_fit_is_the_same_on_one_thread_and_on_two(two_threads):
    x, y = np.random.default_rng(0).normal(size=(40, 300)), np.arange(40) % 2
    x[:, :5] += y[:, None]
    models = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        models.append(RPVBNNClassifier(max_epochs=10, random_state=0).fit(x, y))
    np.testing.assert_array_equal(*(model.predict_proba(x) for model in models))
    np.testing.assert_array_equal(*(model.feature_importances_ for model in models))
