"""The scikit-learn estimator."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rpvbnn.data.dataset import Dataset, Features
from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.ensemble.storage import load_model, save_model
from rpvbnn.errors import InputError
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.methods import METHODS, method_settings
from rpvbnn.parts import with_names
from rpvbnn.settings import Settings, flatten
from rpvbnn.training.pipeline import fit_ensemble
from rpvbnn.training.problem import Problem

# The settings that have a parameter of their own.
_PARAMETERS = {
    "model.hidden": "hidden",
    "trainer.max_epochs": "max_epochs",
    "averaging.max_dim": "max_dim",
    "trainer.accelerator": "accelerator",
    "seed": "random_state",
}


class RPVBNNClassifier(ClassifierMixin, BaseEstimator):
    """An average of variational Bayesian networks, each on a projection of the features.

    Features are encoded, imputed and scaled inside. A model fitted on a DataFrame matches a
    DataFrame's columns by name. A parameter left at None takes the method's own value.

    Args:
        method: "guided" (projections learnt from the rows, weights from cross-validation),
            "paper" (random projections, weights from the ELBO) or "vbnn" (no projection).
        hidden: The width of the hidden layers.
        max_epochs: The passes over the training rows.
        max_dim: The largest projected dimension to try.
        class_weight: "balanced", or a weight for each class.
        accelerator: "auto", "cpu" or "gpu".
        settings: Any other settings by their dotted keys, such as {"trainer.lr": 0.01}
            or {"model._target_": MyNetwork}.
        random_state: An integer or a RandomState. None gives a different fit each time.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        best_dim_: The likeliest projected dimension.
        neighborhood_: The least and greatest dimension of its neighbourhood.
        dim_interval_: The span of the dimensions that hold 90% of the posterior.
        feature_importances_: Each input column's share in moving the predictions.
        feature_stability_: The share of separate fits that rank it near the top; NaN if there
            are not two.
        signal_found_: Whether held-out rows were predicted better than by the class frequencies;
            None if the method holds none out.
        members_: A DataFrame with a row for each network that was trained.
    """

    def __init__(
        self,
        method: str = "guided",
        *,
        hidden: int | None = None,
        max_epochs: int | None = None,
        max_dim: int | None = None,
        class_weight: ClassWeight = None,
        accelerator: str = "auto",
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.method = method
        self.hidden = hidden
        self.max_epochs = max_epochs
        self.max_dim = max_dim
        self.class_weight = class_weight
        self.accelerator = accelerator
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Rows that share one of `groups`, such as a patient, are held out together."""
        if hasattr(self, "_ensemble"):  # a fit that fails must not leave the last one in force
            del self._ensemble
        settings, labels = self._resolve_settings(), _check_labels(y)
        features = self._check_features(X, by_name=_needs_schema(X), reset=True)
        groups = None if groups is None else column_or_1d(np.asarray(groups))
        check_consistent_length(features, labels, groups)
        problem = Problem(Dataset(features, labels, groups), settings, self.class_weight)
        with torch.inference_mode(False), torch.enable_grad():
            return self._adopt(fit_ensemble(problem))

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Shape (rows, classes)."""
        return self._predict(X).probabilities

    def predict_set(self, X: Any, alpha: float = 0.1) -> NDArray[np.bool_]:
        """The classes (rows, classes) that cannot be ruled out.

        With the guided method the sets are conformal, and miss the true class in about a share
        `alpha` of new rows. With the others they are the likeliest classes up to 1 - `alpha`.
        """
        probabilities = self.predict_proba(X)
        return self._ensemble.predict_set(probabilities, alpha)

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """Entropies in nats: total = aleatoric (classes overlap) + epistemic (few data)."""
        prediction = self._predict(X)
        columns = {name: getattr(prediction, name) for name in ("total", "aleatoric", "epistemic")}
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that `load` and `rpvbnn predict` open."""
        check_is_fitted(self)
        parameters = self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = self._ensemble.settings.seed
        if isinstance(self.class_weight, Mapping):  # JSON's keys can only be text
            parameters["class_weight"] = list(self.class_weight.items())
        plain = json.loads(json.dumps(with_names(parameters), default=_from_numpy))
        metadata = {**self._metadata, "parameters": plain}
        save_model(
            self._ensemble, Path(folder).expanduser(), overwrite=overwrite, metadata=metadata
        )

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, trust: Iterable[Any] = ()) -> Self:
        """Open a model written by `save`, by `rpvbnn fit` or by a sweep.

        Opening imports nothing that the files name. If the model has a network or a projection of
        your own, list those classes in `trust`.
        """
        trust = [trust] if isinstance(trust, str) or callable(trust) else trust
        ensemble, metadata = load_model(Path(folder).expanduser(), trust)
        parameters = dict(metadata.get("parameters") or _parameters_of(ensemble.settings, metadata))
        if isinstance(parameters["class_weight"], list):
            parameters["class_weight"] = dict(parameters["class_weight"])
        return cls(**parameters)._adopt(ensemble, metadata)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_ensemble")

    def _resolve_settings(self) -> Settings:
        if not isinstance(self.settings, Mapping | None):
            raise InputError(f"settings must be a dict of dotted keys; got {self.settings!r}.")
        changes = flatten(self.settings or {})
        for key, name in _PARAMETERS.items():
            if key in changes:
                raise InputError(f"Set {key} with the parameter {name}, not in settings.")
            if getattr(self, name) is not None:
                changes[key] = getattr(self, name)
        if self.random_state is None:  # fresh entropy, where scikit-learn would use global state
            changes["seed"] = np.random.default_rng().integers(2**31)
        elif isinstance(self.random_state, np.random.RandomState):
            changes["seed"] = self.random_state.randint(2**31 - 1)
        return method_settings(self.method, changes)

    def _check_features(self, X: Any, *, by_name: bool, reset: bool) -> Features:
        if by_name:
            if 0 in X.shape:
                raise InputError(
                    f"X needs at least one row and one column; its shape is {X.shape}."
                )
            return X
        x = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan",
        )
        return x.toarray() if scipy.sparse.issparse(x) else x

    def _predict(self, X: Any) -> Prediction:
        check_is_fitted(self)
        by_name = isinstance(X, pd.DataFrame) and self._ensemble.schema.named
        if self._ensemble.schema.levels and isinstance(X, np.ndarray) and X.ndim == 2:
            by_name = True  # text cannot pass as numbers; the ensemble names the columns
        features = self._check_features(X, by_name=by_name, reset=False)
        # A model fitted on a GPU must predict where there is none.
        return self._ensemble.predict(features, "cpu" if self.accelerator == "cpu" else "auto")

    def _adopt(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        findings = ensemble.findings
        self._ensemble, self._metadata = ensemble, dict(metadata or {})
        self.classes_ = ensemble.classes
        self.n_features_in_ = len(ensemble.schema.names)
        if ensemble.schema.named:
            self.feature_names_in_ = np.array(ensemble.schema.names, dtype=object)
        self.best_dim_ = findings.best_dim
        self.neighborhood_ = findings.neighborhood
        self.dim_interval_ = findings.dim_interval
        self.feature_importances_ = findings.importances
        self.feature_stability_ = findings.stability
        self.signal_found_ = findings.signal_found
        self.members_ = findings.members
        return self


def _needs_schema(X: Any) -> bool:
    """Whether `X` is a DataFrame that is more than a matrix: it has names or text."""
    if not isinstance(X, pd.DataFrame):
        return False
    numbered = X.columns.equals(pd.RangeIndex(X.shape[1]))
    return not (numbered and all(dtype.kind in "biuf" for dtype in X.dtypes))


def _check_labels(y: ArrayLike | None) -> NDArray[Any]:
    if y is None:
        raise InputError("RPVBNNClassifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(np.asarray(y), warn=True)
    # As objects, since NumPy turns a NaN among texts into "nan".
    if (missing := pd.isna(np.asarray(y, dtype=object))).any():
        raise InputError(f"y is NaN or missing in {missing.sum()} rows. Leave those rows out.")
    if labels.dtype == object:
        if len({isinstance(label, str) for label in labels}) > 1:
            raise InputError("y mixes text with other types. Convert all labels to text.")
        labels = pd.Series(labels).infer_objects().to_numpy()
    check_classification_targets(labels)
    return labels


def _parameters_of(settings: Settings, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The fewest parameters that give `settings`."""
    wanted = flatten(settings.to_dict())

    def changes_from(method: str) -> dict[str, Any]:
        own = flatten(method_settings(method).to_dict())
        return {key: value for key, value in wanted.items() if value != own.get(key)}

    method = metadata.get("method")
    if not isinstance(method, str) or method not in METHODS:
        method = min(METHODS, key=lambda name: len(changes_from(name)))
    changes = changes_from(method) | {"seed": settings.seed}
    named = {name: changes.pop(key) for key, name in _PARAMETERS.items() if key in changes}
    class_weight = metadata.get("class_weight")
    return {"method": method, "settings": changes or None, "class_weight": class_weight, **named}


def _from_numpy(value: object) -> object:
    if not isinstance(value, np.generic):
        raise InputError(f"The parameter value {value!r} cannot be saved; use plain Python types.")
    return value.item()
