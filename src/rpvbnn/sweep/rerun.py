"""`rpvbnn rerun`: repeats a run from what its folder recorded, and says what differs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rpvbnn.errors import InputError
from rpvbnn.settings import flatten
from rpvbnn.sweep import provenance
from rpvbnn.sweep.folder.manifest import Manifest, migrated, read_groups
from rpvbnn.sweep.folder.outputs import read_summary, scores_by_part
from rpvbnn.sweep.hydra.placement import runs_elsewhere
from rpvbnn.sweep.hydra.search import sweep_on
from rpvbnn.sweep.overrides import changed_groups
from rpvbnn.sweep.workspace import Workspace, check_group
from rpvbnn.training.checks import announce


def rerun_folder(folder: Path, out: Path | None, overrides: list[str]) -> None:
    """`overrides` may change the logger, the launcher, and where things are."""
    if out is not None and out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{out} would lie in the run that it repeats. Give --out a new folder.")
    recorded = read_groups(folder)
    before = {name: read_summary(folder / name) for name in recorded}
    for name, summary in before.items():
        if summary is not None:  # `rpvbnn average` may have given it other settings
            stored = migrated(summary["provenance"]["config"], summary["format_version"])
            recorded[name] = replace(recorded[name], config=stored)
    with changed_groups(recorded, overrides, weighing=False) as (groups, config):
        workspace, differences, notes = Workspace(), list[str](), list[str]()
        workspace.head_only = runs_elsewhere(config)
        for name, old in groups.items():
            data, problem = workspace.prepare(old.config)
            notes += check_group(data, problem, old.members)
            code = provenance.code(old.config)
            groups[name] = replace(old, data_hash=data.hash, train_hash=data.train_hash, code=code)
            differences += _differences(old, groups[name], before[name])
        lines = [f"- {line}" for line in dict.fromkeys(differences)]
        same = "The data, the code and the libraries' versions are those of the recorded run."
        print(
            "\n".join(["This differs from the recorded run:", *lines]) if lines else same,
            flush=True,
        )
        announce(notes)
        root = out or Path(config.hydra.sweep.dir)
        config.hydra.sweep.dir = str(root)
        with sweep_on(root, groups, config) as sweep, sweep.opened():
            sweep.search()
            sweep.average()
            sweep.compare()
    print(f"\n{_verdict(before, sweep.summaries)}")


def _differences(old: Manifest, new: Manifest, summary: Mapping[str, Any] | None) -> Iterator[str]:
    if old.data_hash != new.data_hash:
        rows = "test or validation rows" if old.train_hash == new.train_hash else "training rows"
        yield f"the data: its {rows} have changed"
    then, now = old.code or (summary or {}).get("provenance", {}), new.code
    if "sources" not in then:
        yield "the code: the run was made by the first release, which kept no digest of it"
    elif changed := [
        name for name, digest in then["sources"].items() if now["sources"].get(name) != digest
    ]:
        commits = f" (commit {now['git_commit']}, was {then['git_commit']})"
        yield f"the code of {', '.join(changed)}" + commits * (
            now["git_commit"] != then["git_commit"]
        )
    for library, version in then.get("versions", {}).items():
        if now["versions"].get(library) != version:
            yield f"the version of {library}: {now['versions'].get(library)}, was {version}"


def _verdict(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    old, new = (
        flatten({n: scores_by_part(s) for n, s in run.items() if s}) for run in (before, after)
    )
    if not old:
        return "The recorded run has no scores to compare with."
    changed = [key for key, value in old.items() if new.get(key) != value]
    if not changed:
        return "The scores are identical to those of the recorded run."
    worst = max(changed, key=lambda key: abs((new.get(key) or 0) - (old[key] or 0)))
    values = f"{json.dumps(new.get(worst))}, was {json.dumps(old[worst])}"
    return f"{len(changed)} of {len(old)} scores differ; most of all {worst.lstrip('.')}: {values}."
