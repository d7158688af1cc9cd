from collections import Counter

import pytest

from rpvbnn import InputError
from rpvbnn.training.pipeline import fit_ensemble
from rpvbnn.training.plan import first_stage, members_at


def test_the_search_spans_one_to_the_smaller_of_rows_and_features(make_problem):
    dims = [member.dim for member in first_stage(make_problem(rows=59, features=100))]
    assert (len(set(dims)), min(dims), max(dims)) == (16, 1, 59)


def test_more_members_than_dimensions_become_replicates(make_problem):
    members = first_stage(make_problem(averaging__search_members=24))
    assert len(set(members)) == 24
    assert Counter(member.dim for member in members) == dict.fromkeys(range(1, 13), 2)


def test_a_guided_job_has_every_family_on_every_fold(make_problem):
    problem = make_problem("guided")
    pairs = {(member.family, member.fold) for member in members_at(problem, 3)}
    assert pairs == {(f, fold) for f in problem.settings.projection.families for fold in range(5)}


@pytest.mark.parametrize("dim", [0, 13, 2.5, "a"])
def test_an_impossible_dimension(make_problem, dim):
    with pytest.raises(InputError, match="from 1 to the number of features, 12"):
        members_at(make_problem(), dim)


@pytest.mark.parametrize(("cap", "largest"), [(1, 1), (100, 12)])
def test_max_dim_caps_both_stages(make_problem, cap, largest):
    problem = make_problem(averaging__max_dim=cap, averaging__refit_members=4)
    assert fit_ensemble(problem).findings.members.dim.max() == largest
