"""What the estimators share: their parameters, checking input, fitting, explaining and saving."""

import json
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from rpvbnn.arrays import Array
from rpvbnn.data.dataset import Dataset, Features
from rpvbnn.errors import InputError
from rpvbnn.estimators.arguments import as_table, beside
from rpvbnn.io.cells import cell_text
from rpvbnn.io.grid import Column
from rpvbnn.io.names import is_patient_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.subjects import named_subjects
from rpvbnn.model.blocks import block_table
from rpvbnn.model.ensemble import Ensemble, Rows
from rpvbnn.model.equation_table import equation_table
from rpvbnn.model.storage import load_model, save_model
from rpvbnn.model.tables import effects_table, explain, held_out_scores
from rpvbnn.outcomes.base import Choices, Outcome, Prediction
from rpvbnn.parts import with_names
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import METHODS, method_settings
from rpvbnn.settings import Settings, flatten

_BATCHES = {"batches": True}
# The settings that have a parameter of their own.
_PARAMETERS = {
    "model.hidden": "hidden",
    "trainer.max_epochs": "max_epochs",
    "averaging.max_dim": "max_dim",
    "trainer.accelerator": "accelerator",
    "preprocess.panel": "panel_size",
    "preprocess.covariates": "covariates",
    "seed": "random_state",
}


@dataclass(eq=False, repr=False)
class RPVBNNEstimator(BaseEstimator):
    """An average of variational Bayesian networks, each on a projection of the features.

    Features are encoded, imputed and scaled inside. A model fitted on a table with column names
    matches such a table's columns by name. A pandas argument beside a DataFrame is matched by its
    index, unless either has a default one. A parameter left at None takes the method's own value.

    Every method that predicts takes `batches`, a name for each row's cohort. Each batch of ten
    rows or more is then aligned by its own rows, allowing for its mix of outcomes. Without it, each
    row stands alone.

    Args:
        method: "guided" (projections learnt from the rows, weights from cross-validation),
            "evidence" (sketches of the rows, weights from the ELBO), "paper" (the published
            algorithm), or one of the baselines "vbnn" and "deep_ensemble" (no projection).
        hidden: The width of the hidden layers.
        max_epochs: A fixed number of passes over the training rows.
        max_dim: The largest projected dimension to try.
        panel_size: Fit a model that needs only so many features, which it chooses. With "auto",
            it keeps those that the data support, at a false discovery rate of at most 10%.
        covariates: Columns that every member gets as they are, by name or by position.
        blocks: The columns of each assay, by name or by position, as in {"rna": rna_columns}. A
            row lacks a block if all its cells there are NaN, and is predicted from the others.
        accelerator: "auto", "cpu" or "gpu".
        settings: Any other settings by their dotted keys, such as {"trainer.lr": 0.01},
            {"preprocess.views": ["log"]} or {"model._target_": MyNetwork}.
        random_state: An integer or a RandomState. None gives a different fit each time.

    Attributes:
        best_dim_: The likeliest projected dimension.
        neighborhood_: The least and greatest dimension of its neighbourhood or, with "evidence",
            of stage 2.
        has_knee_: With "evidence", whether the evidence levels off; if not, `best_dim_` means
            little. Otherwise None.
        dim_interval_: The span of the dimensions that hold 90% of the posterior.
        model_dim_: The weighted mean dimension of the members that predict.
        null_elbo_: The log evidence of the model without features, to compare the ELBOs with.
        view_weights_: The weight that each view of the table carries, the heaviest first.
        panel_: The features of the panel, the strongest first and any references last. It is
            empty if "auto" supports none, and None if no panel was asked for.
        equation_: A linear panel's `equation.csv` as a DataFrame; otherwise None.
        feature_importances_: Each input column's share in moving the predictions.
        feature_stability_: The share of separate fits that rank it near the top; NaN if there
            are not two.
        feature_effects_: A DataFrame with a row for each input column: the model's slope for one
            standard deviation, and the column's own effect size, p-value and q-value, which are NaN
            for a constant. `attrs["scale"]` names the values that were tested.
        signal_found_: Whether the fit is clearly better than one with only the batches and
            covariates, on held-out rows or by its Bayes factor; None if the method cannot tell.
        held_out_scores_: A DataFrame of the scores on held-out rows: of all, and of each batch.
        block_scores_: With blocks, a DataFrame with a row for each: its `rows` and
            `importance`, its held-out score `alone`, and the `loss_without` it, with 95% intervals.
            `attrs["score"]` names the score.
        feature_blocks_: With blocks, the block of each input column, or "".
        members_: A DataFrame with a row for each network that was trained.
    """

    _kind: ClassVar[type[Outcome]]
    __metadata_request__fit: ClassVar = {"groups": True, **_BATCHES}
    __metadata_request__predict: ClassVar = _BATCHES

    method: str = "guided"
    _: KW_ONLY
    hidden: int | None = None
    max_epochs: int | None = None
    max_dim: int | None = None
    panel_size: int | Literal["auto"] | None = None
    covariates: Iterable[str | int] | None = None
    blocks: Mapping[str, Any] | None = None
    accelerator: str = "auto"
    settings: Mapping[str, Any] | None = None
    random_state: int | np.random.RandomState | None = None

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        batches: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. Rows that share one of `groups`, such as a patient, are held out together.

        By default, a column or index of `X` with a name like "patient_id" gives them if it repeats.
        A row whose group is missing stands alone. With three `batches` or more, such as studies,
        whole ones are held out.
        """
        if hasattr(self, "_ensemble"):  # a fit that fails must not leave the previous model behind
            del self._ensemble
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        settings = _settings_of(self.get_params(deep=False))
        X = as_table(X)
        labels = self._labels(beside(X, y, "y"))
        features = self._features(X, by_name=_needs_schema(X), reset=True)
        groups = _subjects(X) if groups is None else _column(beside(X, groups, "groups"))
        batches = _column(beside(X, batches, "batches"))
        check_consistent_length(features, labels, groups, batches)
        data = Dataset(features, labels, groups, batches, self._kind.task, self.blocks)
        choices = Choices(**{f.name: getattr(self, f.name, None) for f in fields(Choices)})
        problem = prepare(data, settings, choices)
        for note in problem.notes.values():
            warnings.warn(note, stacklevel=2)
        with torch.inference_mode(False), torch.enable_grad():
            return self._set_fitted(fit_in_memory(problem, progress=_on_terminal(), compared=True))

    def predict_uncertainty(self, X: Any, batches: ArrayLike | None = None) -> pd.DataFrame:
        """Split each row's uncertainty: total = aleatoric (noise) + epistemic (too few data).

        For classes they are entropies in nats, and otherwise variances, of the logarithm if a
        skewed number was fitted as one. They describe the mixture of the members' probabilities.
        That is `predict_proba` if `averaging.rule` is "probabilities", as for the guided method.
        The mean of the logits, which "paper" and "evidence" predict, is usually sharper.
        """
        prediction = self._predict(X, batches)
        columns = {name: getattr(prediction, name) for name in ("total", "aleatoric", "epistemic")}
        return pd.DataFrame(columns, index=_index(X))

    def flag_unusual(self, X: Any, batches: ArrayLike | None = None) -> pd.DataFrame:
        """Flag the rows that the model should not judge, in the columns `unusual` and `reason`."""
        rows = self._rows(X, batches)
        reasons = self._ensemble.unusual(rows)
        return pd.DataFrame({"unusual": reasons != "", "reason": reasons}, index=_index(X))

    def explain(self, X: Any, batches: ArrayLike | None = None) -> pd.DataFrame:
        """Return each feature's share (rows, features) in each row's prediction.

        A row's shares add up to its prediction, less that of the average sample, which is in
        `attrs["base"]`. For classes, that is the log-odds of the second of two, or of the likeliest
        of more. With blocks, `attrs["blocks"]` names each column's.
        """
        rows = self._rows(X, batches)
        shares, base = explain(self._ensemble, rows)
        names = list(self._ensemble.needed[0].schema.names)
        table = pd.DataFrame(shares, index=_index(X), columns=names)
        table.attrs["base"] = base.tolist()
        if (inputs := self._ensemble.needed[0]).blocks:
            table.attrs["blocks"] = inputs.feature_blocks
        return table

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that `load` and `rpvbnn predict` open."""
        check_is_fitted(self)
        plain = json.loads(json.dumps(with_names(self._saved_parameters()), default=_from_numpy))
        metadata = {**self._metadata, "parameters": plain}
        folder = Path(folder).expanduser()
        save_model(self._ensemble, folder, overwrite=overwrite, metadata=metadata)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, trust: Iterable[Any] = ()) -> Self:
        """Open a model written by `save`, by `rpvbnn fit` or by a sweep.

        Opening imports nothing that the files name. If the model has a network or a projection of
        your own, list those classes in `trust`.
        """
        trust = [trust] if isinstance(trust, str) or callable(trust) else trust
        ensemble, metadata = load_model(Path(folder).expanduser(), trust)
        if (task := ensemble.outcome.task) != cls._kind.task:
            right = next(one for one in RPVBNNEstimator.__subclasses__() if one._kind.task == task)
            raise InputError(f"The model in {folder} is for {task}: use {right.__name__}.load.")
        return cls(**cls._loaded_parameters(ensemble, metadata))._set_fitted(ensemble, metadata)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_ensemble")

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = self._ensemble.settings.seed
        del parameters["blocks"]  # which the model holds
        return parameters

    @classmethod
    def _loaded_parameters(cls, ensemble: Ensemble, metadata: Mapping[str, Any]) -> dict[str, Any]:
        stored = metadata.get("parameters")
        found = dict(stored or _parameters_of(ensemble.settings, metadata.get("method")))
        blocks = ensemble.inputs.blocks.items()
        return found | {"blocks": {k: _columns(ensemble, own) for k, own in blocks} or None}

    def _labels(self, y: Any) -> Array:
        raise NotImplementedError

    def _features(self, X: Any, *, by_name: bool, reset: bool) -> Features:
        if by_name:
            if 0 in X.shape:
                raise InputError(
                    f"X needs at least one row and one column; its shape is {X.shape}."
                )
            return X
        checks: dict[str, Any] = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}
        checks["ensure_all_finite"] = "allow-nan"
        if reset or self._ensemble.panel is None:
            x = validate_data(self, X, reset=reset, **checks)
        else:  # X may hold all features, or only the panel's
            x = check_array(X, **checks)
        return scipy.sparse.csr_array(x) if scipy.sparse.issparse(x) else x

    def _rows(self, X: Any, batches: ArrayLike | None) -> Rows:
        check_is_fitted(self)
        X = as_table(X)
        batches = _column(beside(X, batches, "batches"))
        schema = self._ensemble.schema
        by_name = isinstance(X, pd.DataFrame) and schema.named
        if schema.levels and isinstance(X, np.ndarray) and X.ndim == 2:
            by_name = True  # text cannot pass as numbers; the ensemble names the columns
        rows = self._ensemble.rows(self._features(X, by_name=by_name, reset=False), batches)
        for warning in self._ensemble.warnings(rows, batches is not None):
            warnings.warn(warning, stacklevel=4)
        return rows

    def _predict(self, X: Any, batches: ArrayLike | None, *, flag: bool = False) -> Prediction:
        rows = self._rows(X, batches)
        # A model fitted on a GPU must predict where there is none.
        accelerator = "cpu" if self.accelerator == "cpu" else "auto"
        prediction = self._ensemble.predict(rows, accelerator, progress=_on_terminal())
        if flag:
            return replace(prediction, flagged=self._ensemble.unusual(rows) != "")
        return prediction

    def _set_fitted(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        findings = ensemble.findings
        self._ensemble = ensemble
        self._outcome: Any = ensemble.outcome
        self._metadata = dict(metadata or {})
        self.n_features_in_ = len(ensemble.schema.names)
        if ensemble.schema.named:
            self.feature_names_in_ = np.array(ensemble.schema.names, dtype=object)
        self.best_dim_ = findings.dimension.best
        self.neighborhood_ = findings.neighborhood
        self.dim_interval_ = findings.dimension.interval
        self.has_knee_ = findings.dimension.has_knee
        self.model_dim_ = ensemble.model_dim
        self.null_elbo_ = findings.null_elbo
        self.view_weights_ = ensemble.view_weights
        asked = ensemble.panel or findings.panel
        self.panel_ = _columns(ensemble, ensemble.panel or ()) if asked else None
        self.equation_ = equation_table(ensemble)
        self.feature_importances_ = findings.importances
        self.feature_stability_ = findings.stability
        self.feature_effects_ = effects_table(ensemble)
        self.signal_found_ = findings.signal_found
        self.held_out_scores_ = held_out_scores(ensemble)
        self.block_scores_ = block_table(ensemble)
        self.feature_blocks_ = ensemble.inputs.feature_blocks if ensemble.inputs.blocks else None
        self.members_ = findings.members
        return self


def _columns(ensemble: Ensemble, names: Iterable[str]) -> list[Any]:
    """List features by name, or by position if they have no names."""
    schema = ensemble.schema
    return list(names) if schema.named else pd.Index(schema.names).get_indexer(list(names)).tolist()


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _index(X: Any) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame) else None


def _column(names: Any) -> Array | None:
    # As objects, since NumPy turns a NaN among texts into "nan".
    return None if names is None else column_or_1d(np.asarray(names, dtype=object))


def _subjects(X: Any) -> Array | None:
    """Return the groups that a DataFrame's own columns or index name, and say so."""
    if not isinstance(X, pd.DataFrame):
        return None
    named = [X.index.get_level_values(level) for level in range(X.index.nlevels)]
    named = [values for values in named if is_patient_name(str(values.name))]
    named += [X.iloc[:, at] for at, name in enumerate(X) if is_patient_name(str(name))]
    notes = Notes()
    found = named_subjects((Column(str(c.name), [*map(cell_text, c)]) for c in named), notes)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return None if found is None else np.array(found.texts, dtype=object)


def _needs_schema(X: Any) -> bool:
    """Say whether `X` is a DataFrame that is more than a matrix: it has names or text."""
    if not isinstance(X, pd.DataFrame):
        return False
    numbered = X.columns.equals(pd.RangeIndex(X.shape[1]))
    return not (numbered and all(dtype.kind in "biuf" for dtype in X.dtypes))


def _settings_of(parameters: Mapping[str, Any]) -> Settings:
    """Convert an estimator's parameters to `Settings`."""
    if not isinstance(given := parameters["settings"], Mapping | None):
        raise InputError(f"settings must be a dict of dotted keys; got {given!r}.")
    changes = flatten(given or {})
    state = parameters["random_state"]
    for key, name in _PARAMETERS.items():
        if key in changes:
            raise InputError(f"Set {key} with the parameter {name}, not in settings.")
        if parameters[name] is not None:
            changes[key] = parameters[name]
    if parameters["covariates"] is not None:
        changes["preprocess.covariates"] = np.atleast_1d(parameters["covariates"]).tolist()
    if state is None:  # fresh entropy, where scikit-learn would use global state
        changes["seed"] = np.random.default_rng().integers(2**31)
    elif isinstance(state, np.random.RandomState):
        changes["seed"] = state.randint(2**31 - 1)
    return method_settings(parameters["method"], changes)


def _parameters_of(settings: Settings, method: object) -> dict[str, Any]:
    """Convert `Settings` to an estimator's parameters, naming as few as possible."""
    wanted = flatten(settings.to_dict())

    def changes_from(method: str) -> dict[str, Any]:
        own = flatten(method_settings(method).to_dict())
        return {key: value for key, value in wanted.items() if value != own.get(key)}

    if not isinstance(method, str) or method not in METHODS:
        method = min(METHODS, key=lambda name: len(changes_from(name)))
    changes = changes_from(method) | {"seed": settings.seed}
    named = {name: changes.pop(key) for key, name in _PARAMETERS.items() if key in changes}
    return {"method": method, "settings": changes or None, **named}


def _from_numpy(value: object) -> object:
    if not hasattr(value, "tolist"):
        raise InputError(f"The parameter value {value!r} cannot be saved; use plain Python types.")
    return value.tolist()
