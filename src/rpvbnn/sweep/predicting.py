"""The predictions that score a finished run, which a job makes if jobs run on other machines.

Both ways they travel as pickles beside the job's file, as the launchers' own messages do.
"""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from rpvbnn.atomic import write_file
from rpvbnn.data.dataset import Dataset
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes.base import Prediction

# Models with the rows that each is to predict, by names such as `best_member.test`.
Requests: TypeAlias = Mapping[str, tuple[Ensemble, Dataset]]
Predictions: TypeAlias = dict[str, Prediction]


def predict_all(requests: Requests, accelerator: str) -> Predictions:
    return {
        name: model.predict(rows.features, accelerator) for name, (model, rows) in requests.items()
    }


def write_requests(job_file: Path, requests: Requests) -> None:
    write_file(job_file.with_suffix(".requests"), pickle.dumps(requests))


def answer_requests(job_file: Path, accelerator: str) -> None:
    requests = pickle.loads(job_file.with_suffix(".requests").read_bytes())
    predictions = predict_all(requests, accelerator)
    write_file(job_file.with_suffix(".predictions"), pickle.dumps(predictions))


def read_predictions(job_file: Path) -> Predictions:
    return pickle.loads(job_file.with_suffix(".predictions").read_bytes())
