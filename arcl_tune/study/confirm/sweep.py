"""Build the sweep that confirms a study's best trials, and the study file of its winner."""

from collections.abc import Mapping
from typing import Any

import yaml

from arcl_tune.config.keys import Values, format_point, to_settings
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.errors import InputError
from arcl_tune.metrics import metric_of
from arcl_tune.study.confirm.variants import VariantBuilder, read_settings
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.store.identity import sources_of
from arcl_tune.study.store.snapshot import BASELINE, Snapshot, Trial, variant_name, winner_name

FRESH_SEEDS = 3


def progress_if_unfinished(snapshot: Snapshot) -> tuple[int, int] | None:
    """How many trials are done and how many are planned, or None for a complete study."""
    done = sum(all(run.is_settled for run in trial.runs) for trial in snapshot.trials)
    return None if snapshot.is_complete else (done, snapshot.study.trial_count)


def confirming_study(
    snapshot: Snapshot,
    trials: list[Trial],
    earlier: StudySpec | None,
    options: Options,
    baseline: Mapping[str, Any] | None = None,
    from_defaults: bool = False,
) -> StudySpec:
    """The sweep of these trials, the winner first. An earlier confirmation's variants stay."""
    tuned, winner, kept = snapshot.study.spec, trials[0], earlier.variants if earlier else {}
    learners = sorted({values["learner.name"] for values in tuned.branch_settings()})
    overrides = read_settings(options.overrides, "--set", learners)
    variants = VariantBuilder(tuned, options.preset or tuned.preset, overrides)
    by_name = {variant_name(trial): trial for trial in snapshot.trials}
    names = dict.fromkeys([*map(variant_name, trials), *(n for n in kept if n != BASELINE)])
    rows = {n: variants.of_trial(by_name[n]) if n in by_name else kept[n] for n in names}
    if baseline is not None or from_defaults:
        learner = (winner.record.settings | overrides)["learner.name"]
        change = read_settings(baseline, "--baseline", [learner])
        rows = {BASELINE: variants.of_baseline(winner, change, from_defaults or not change)} | rows
    elif earlier and BASELINE in kept:
        rows = {BASELINE: _earlier_baseline(variants, winner, earlier)} | rows
    first_fresh = max(tuned.seeds) + 1
    content = {
        "preset": variants.preset,
        "fixed": variants.fixed,
        "variants": rows,
        "seeds": earlier.seeds if earlier else list(range(first_fresh, first_fresh + FRESH_SEEDS)),
        "split": "test",
        "resources": tuned.resources.model_dump(exclude_none=True),
        "checkpoint_minutes": tuned.checkpoint_minutes,
    }
    spec = load_sweep(content, options, derived=True)
    if used := sorted(set(spec.seeds) & set(tuned.seeds)):
        raise InputError(
            f"{tuned.name} chose its trials on the seeds {used}; give other seeds with --seeds, "
            "and a new --name if a confirmation has already used those"
        )
    if baseline and not from_defaults:
        _refuse_idle_change(spec, winner)
    if earlier and BASELINE in kept:
        _refuse_another_baseline(variants, rows[BASELINE], winner, earlier)
    origin = {"confirms": snapshot.study.id, "chosen_early": progress_if_unfinished(snapshot)}
    return spec.model_copy(update=origin | {"objectives": _objectives(tuned, spec)})


def _earlier_baseline(variants: VariantBuilder, winner: Trial, earlier: StudySpec) -> Values:
    """An earlier confirmation's baseline. If the winner is new, the same change to that winner."""
    kept, former = earlier.variants[BASELINE], winner_name(earlier)
    if former == variant_name(winner):
        return variants.as_trained(kept, winner)
    change = {key: v for key, v in kept.items() if earlier.variants[former].get(key) != v}
    return variants.of_baseline(winner, change, from_defaults=not change)


def _refuse_idle_change(spec: StudySpec, winner: Trial) -> None:
    if spec.resolve(spec.variants[variant_name(winner)]) == spec.resolve(spec.variants[BASELINE]):
        raise InputError(
            f"--baseline: the winner, trial {winner.record.number}, has these values already, so "
            "it would be compared with itself"
        )


def _refuse_another_baseline(
    variants: VariantBuilder, baseline: Values, winner: Trial, earlier: StudySpec
) -> None:
    was = variants.resolve(variants.as_trained(earlier.variants[BASELINE], winner))
    if differing := {k: v for k, v in variants.resolve(baseline).items() if was.get(k) != v}:
        is_overtaken = winner_name(earlier) != variant_name(winner)
        cause = f"the winner is now trial {winner.record.number}, and " if is_overtaken else ""
        raise InputError(
            f"{cause}{earlier.name} holds another baseline. The new baseline would have "
            f"{format_point(differing)}. Give this confirmation a new --name."
        )


def refuse_changed_inputs(tuned: StudySpec, confirming: StudySpec, trials: list[Trial]) -> None:
    """Refuse data, weights or plug-ins whose content has changed since the trials were trained."""
    on_val = confirming.model_copy(update={"split": "val"})
    inputs = load_inputs(on_val)
    for trial in trials:
        then = sources_of(tuned.resolve(trial.record.restated(tuned)))
        now = sources_of(on_val.resolve(on_val.variants[variant_name(trial)]))
        for part, digest in trial.record.digests.items():
            if now.get(part) == then[part] and inputs.digests[now[part]] != digest:
                raise InputError(
                    f"{part} ({now[part]}) has changed since trial {trial.record.number} was "
                    "trained; restore it, or give the original's place with --set"
                )


def _objectives(tuned: StudySpec, confirming: StudySpec) -> list[str]:
    """The tuned study's objectives on the test split, if every variant has them."""
    objectives = [metric.replace("val/", "test/") for metric in tuned.objectives]
    if any(metric_of(name).needs_task_sequence for name in objectives) and not all(
        to_settings(values).learner.is_sequential for values in confirming.branch_settings()
    ):
        return confirming.objectives  # a joint baseline has no forgetting
    return objectives


def winner_file(confirming: StudySpec, snapshot: Snapshot, winner: Trial) -> str:
    """The text of best.yaml: the winner's settings, as a study file for `train` or `sweep`."""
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
    heading = f"# Trial {winner.record.number} of the search, chosen on the validation split"
    if early := confirming.chosen_early:
        heading += f".\n# The search was unfinished: {early[0]} of its {early[1]} trials had run.\n"
    else:
        heading += f" from trials 0 to {len(snapshot.trials) - 1}.\n"
    return heading + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
