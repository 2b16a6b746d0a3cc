"""From a finished search to the sweep that confirms it."""

from collections.abc import Mapping
from typing import Any

import yaml

from arcl_tune.analysis import ranking
from arcl_tune.config.identity import sources_of
from arcl_tune.config.keys import Values
from arcl_tune.config.spec import StudySpec
from arcl_tune.errors import InputError
from arcl_tune.study.inputs import load_inputs
from arcl_tune.study.snapshot import Snapshot, Trial

FRESH_SEEDS = 3
BASELINE = "baseline"


def contenders(snapshot: Snapshot, top: int) -> list[Trial]:
    """Best first. With several objectives, they are taken from the Pareto front."""
    spec = snapshot.study.spec
    if spec.split != "val":
        raise InputError(f"{spec.name} was scored on the test split, which must choose nothing")
    choose = ranking.pareto_front if len(spec.objectives) > 1 else ranking.ranked
    if not (trials := choose(snapshot.trials, spec.objectives)[:top]):
        raise InputError(f"no trial of {spec.name} has finished on every seed yet")
    return trials


def variant_name(trial: Trial) -> str:
    return f"trial_{trial.record.number}"


def confirming_study(
    tuned: StudySpec,
    trials: list[Trial],
    baseline: Mapping[str, Any] | None,
    preset: str,
    earlier: StudySpec | None,
) -> dict[str, Any]:
    """As a study file's content. What an earlier confirmation holds stays in it."""

    def carried(values: Values) -> Values:
        # On another preset, the tuned-on data would otherwise stay in place of the preset's own.
        return {
            k: v for k, v in values.items() if preset == tuned.preset or not k.startswith("data.")
        }

    variants: dict[str, Any] = {BASELINE: baseline} if baseline is not None else {}
    kept = earlier.variants if earlier else {}
    if BASELINE in kept:
        variants.setdefault(BASELINE, kept[BASELINE])
    variants |= {variant_name(trial): carried(trial.record.params) for trial in trials}
    variants |= {name: values for name, values in kept.items() if name not in variants}
    first_fresh = max(tuned.seeds) + 1
    return {
        "preset": preset,
        "fixed": carried(tuned.fixed),
        "variants": variants,
        "seeds": earlier.seeds if earlier else list(range(first_fresh, first_fresh + FRESH_SEEDS)),
        "split": "test",
        "resources": tuned.resources.model_dump(exclude_none=True),
        "checkpoint_minutes": tuned.checkpoint_minutes,
    }


def refuse_changed_inputs(tuned: StudySpec, confirming: StudySpec, trials: list[Trial]) -> None:
    """What both studies name alike must still hold what the trials were chosen on."""
    inputs = load_inputs(confirming.model_copy(update={"split": "val"}))
    for trial in trials:
        then = sources_of(tuned.resolve(trial.record.params))
        now = sources_of(confirming.resolve(confirming.variants[variant_name(trial)]))
        for part, digest in trial.record.digests.items():
            if now.get(part) == then[part] and inputs.digests[now[part]] != digest:
                raise InputError(
                    f"{part} ({now[part]}) has changed since trial {trial.record.number} was "
                    "trained; restore it, or give the original's place with --set"
                )


def winner_file(confirming: StudySpec, winner: Trial) -> str:
    """A study file that `train` and `sweep` both take."""
    name = variant_name(winner)
    given = confirming.fixed | confirming.variants[name]
    read = confirming.resolve(confirming.variants[name])
    content = {
        "preset": confirming.preset,
        "fixed": {key: value for key, value in given.items() if key in read},
        "variants": {name: {}},
        "seeds": confirming.seeds,
        "split": "test",
    }
    heading = f"# Trial {winner.record.number} of the search, chosen on the validation split.\n"
    return heading + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
