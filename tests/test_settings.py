import pytest

from rpvbnn import InputError
from rpvbnn.methods import METHODS, method_settings
from rpvbnn.settings import Settings


@pytest.mark.parametrize("method", METHODS)
def test_settings_survive_their_dictionary(method):
    settings = method_settings(method, {"seed": 3, "model.hidden": 5})
    assert Settings().override(settings.to_dict()) == settings
    assert (settings.seed, settings.model.hidden) == (3, 5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trainer.max_epoch": 3}, "did you mean 'trainer.max_epochs'"),
        ({"trainer.max_epochs": 0}, "trainer.max_epochs must be an integer of at least 1; got 0"),
        ({"trainer.lr": "fast"}, "trainer.lr must be a number"),
        ({"trainer.lr": float("nan")}, "trainer.lr must be a number"),
        ({"model.hidden": True}, "model.hidden must be an integer"),
        ({"model.activation": "gelu"}, "one of sigmoid, tanh, relu, silu"),
        ({"projection.a": 1}, r"projection.a must be a number in \(0, 1\)"),
        (
            {"averaging.min_dim": 5, "averaging.max_dim": 4},
            "max_dim must be an integer of at least 5",
        ),
    ],
)
def test_bad_settings_name_the_key_and_the_requirement(changes, message):
    with pytest.raises(InputError, match=message):
        Settings().override(changes)
