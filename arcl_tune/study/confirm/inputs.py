"""Check that the chosen trials would be retrained from what the search trained them with."""

from collections.abc import Mapping

from arcl_tune.config.spec import StudySpec
from arcl_tune.errors import InputError
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.store.identity import sources_of
from arcl_tune.study.store.snapshot import Trial


def refuse_changed_inputs(
    tuned: StudySpec, confirming: StudySpec, trials: Mapping[str, Trial]
) -> None:
    """Refuse data or weights whose content has changed since the trials were trained."""
    on_val = confirming.model_copy(update={"split": "val"})
    inputs = load_inputs(on_val)
    for name, trial in trials.items():
        then = sources_of(tuned.resolve(trial.record.restated(tuned)))
        now = sources_of(on_val.resolve(on_val.variants[name]))
        for part, digest in trial.record.digests.items():
            if now.get(part) == then[part] and inputs.digests[now[part]] != digest:
                raise InputError(
                    f"{part} ({now[part]}) has changed since trial {trial.record.number} was "
                    "trained; restore it, or give the original's place with --set"
                )
