"""The `confirm` command: retrain the best trials on fresh seeds, and score them on test data."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arcl_tune.analysis import confirmation
from arcl_tune.analysis.confirmation import (
    variant_name,
)
from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, to_choice, to_count
from arcl_tune.api.launch import run_study
from arcl_tune.api.observing import publish_report
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.stored import changed_defaults
from arcl_tune.errors import InputError
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import sources_of
from arcl_tune.study.store.snapshot import Trial

WINNER_FILE = "best.yaml"

logger = logging.getLogger(__name__)


def confirm(
    study: PathLike,
    *,
    top: int = 3,
    baseline: Mapping[str, Any] | None = None,
    from_defaults: bool = False,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | str | None = None,
    name: str | None = None,
    address: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Retrain the best trials on fresh seeds, and score them on the test split.

    This is a sweep beside the study, whose folder also gets the winner's settings as best.yaml.
    `baseline` adds the winner with these settings changed. With `from_defaults`, or if it is {},
    the baseline starts from the study's fixed settings instead.
    """
    source = StudyFolder(Path(study))
    is_in_use, snapshot = source.is_running, source.snapshot()
    if is_in_use and (progress_so_far := confirmation.progress_if_unfinished(snapshot)):
        done, planned = progress_so_far
        raise InputError(
            f"{source.path} is still running, with {done} of {planned} trials done, so it has no "
            "winner yet; wait for it to end, or stop it to confirm the best so far"
        )
    tuned, trials = snapshot.study.spec, confirmation.contenders(snapshot, to_count(top, "--top"))
    preset = to_choice(preset or tuned.preset, "--preset", PRESETS)
    name = name or f"{source.path.name}-confirm" + (f"-{preset}" if preset != tuned.preset else "")
    target = StudyFolder(source.path.parent / name)
    earlier = target.read_study().spec if target.read_trials() else None
    if earlier and earlier.confirms != snapshot.study.id:
        raise InputError(f"{target.path} holds another study; choose another --name")
    request = confirmation.Request(name, preset, baseline, from_defaults, overrides, seeds)
    spec = confirmation.confirming_study(snapshot, trials, request, earlier)
    refuse_changed_inputs(tuned, spec, trials)
    if spec.chosen_early:
        logger.warning(
            "%s is unfinished: these are the best of %d of its %d trials.",
            tuned.name,
            *spec.chosen_early,
        )
    files = {WINNER_FILE: confirmation.winner_file(spec, snapshot, trials[0])}
    results = run_study(spec, source.path.parent, address, progress, report, files)
    if report:
        publish_report(source)
    return results


def refuse_changed_inputs(tuned: StudySpec, confirming: StudySpec, trials: list[Trial]) -> None:
    """What both studies name alike must still hold what the trials were chosen on."""
    on_val = confirming.model_copy(update={"split": "val"})
    inputs = load_inputs(on_val)
    for trial in trials:
        own = trial.record.params | tuned.variants.get(trial.record.variant or "", {})
        then = sources_of(tuned.resolve(own | changed_defaults(tuned, own, trial.record.settings)))
        now = sources_of(on_val.resolve(on_val.variants[variant_name(trial)]))
        for part, digest in trial.record.digests.items():
            if now.get(part) == then[part] and inputs.digests[now[part]] != digest:
                raise InputError(
                    f"{part} ({now[part]}) has changed since trial {trial.record.number} was "
                    "trained; restore it, or give the original's place with --set"
                )
