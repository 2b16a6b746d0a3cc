"""Build the sweep that confirms the chosen trials of a study."""

from collections.abc import Mapping
from typing import Any

from arcl_tune.config.confirmed import ConfirmedTrial, on_test_split
from arcl_tune.config.keys import Values, format_point, to_settings
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.errors import InputError
from arcl_tune.metrics import metric_of
from arcl_tune.study.confirm.variants import VariantBuilder, read_settings
from arcl_tune.study.store.snapshot import BASELINE, Snapshot, Trial, variant_name, winner_name

FRESH_SEEDS = 3


def progress_if_unfinished(snapshot: Snapshot) -> tuple[int, int] | None:
    """How many trials are done and how many are planned, or None for a complete study."""
    done = sum(all(run.is_settled for run in trial.runs) for trial in snapshot.trials)
    return None if snapshot.is_complete else (done, snapshot.study.trial_count)


def trials_of(snapshot: Snapshot, confirmed: Mapping[str, ConfirmedTrial]) -> dict[str, Trial]:
    """The study's trial behind each variant of its confirmation."""
    numbers = {name: record.number for name, record in confirmed.items()}
    return {name: snapshot.trial(number) for name, number in numbers.items() if number is not None}


def confirming_study(
    snapshot: Snapshot,
    confirmed: dict[str, ConfirmedTrial],
    earlier: StudySpec | None,
    options: Options,
    baseline: Mapping[str, Any] | None = None,
    from_defaults: bool = False,
) -> StudySpec:
    """The sweep of these trials. A baseline is made from the first, and an earlier one stays."""
    tuned, trials = snapshot.study.spec, trials_of(snapshot, confirmed)
    chosen = [trial.record.settings for trial in trials.values()]
    overrides = read_settings(options.overrides, "--set", chosen, tuned)
    variants = VariantBuilder(tuned, options.preset or tuned.preset, overrides)
    rows = {name: variants.of_trial(trial) for name, trial in trials.items()}
    name, leader = next(iter(trials.items()))
    compares_methods = any(record.tuning for record in confirmed.values())
    had_baseline = earlier and BASELINE in earlier.variants.keys() - earlier.confirmed
    former = earlier if had_baseline and not compares_methods else None
    if baseline is not None or from_defaults:
        if compares_methods:
            raise InputError(
                f"--baseline: the variants of {tuned.name} are compared with each other; add the "
                "baseline to its file as a variant, and run the search again to tune it too"
            )
        start = variants.fixed if from_defaults else leader.record.settings
        change = read_settings(baseline, "--baseline", [start | overrides], tuned)
        rows = {BASELINE: variants.of_baseline(leader, change, from_defaults or not change)} | rows
    elif former:
        rows = {BASELINE: _earlier_baseline(variants, leader, former)} | rows
    first_fresh = max(tuned.seeds) + 1
    content = {
        "preset": variants.preset,
        "fixed": variants.fixed_for(rows.values()),
        "variants": rows,
        "seeds": earlier.seeds if earlier else list(range(first_fresh, first_fresh + FRESH_SEEDS)),
        "split": "test",
        "resources": tuned.resources.model_dump(exclude_none=True),
        **tuned.model_dump(include={"checkpoint_minutes", "stall_minutes"}, exclude_none=True),
    }
    spec = load_sweep(content, options, derived=True)
    if used := sorted(set(spec.seeds) & set(tuned.seeds)):
        raise InputError(
            f"{tuned.name} chose its trials on the seeds {used}; give other seeds with --seeds, "
            "and a new --name if a confirmation has already used those"
        )
    role = "winner" if confirmed[name].rank == 1 else "pick"
    if baseline and not from_defaults:
        _refuse_idle_change(spec, leader, role)
    if former:
        _refuse_another_baseline(variants, rows[BASELINE], leader, role, former)
    origin = {
        "confirms": snapshot.study.id,
        "confirmed": confirmed | _with_changes(confirmed, trials, spec, overrides),
        "chosen_early": progress_if_unfinished(snapshot),
    }
    return spec.model_copy(update=origin | {"objectives": _objectives(tuned, spec)})


def _with_changes(
    confirmed: Mapping[str, ConfirmedTrial],
    trials: Mapping[str, Trial],
    spec: StudySpec,
    overrides: Values,
) -> dict[str, ConfirmedTrial]:
    """The record of each retrained trial, with the values in which --set departs from it."""
    records = {}
    for name, trial in trials.items():
        then, now = trial.record.settings, spec.resolve(spec.variants[name])
        keys = (key for key in overrides if key in then and not key.startswith("record."))
        changed = {
            key: (then[key], now[key]) for key in keys if now.get(key, then[key]) != then[key]
        }
        records[name] = confirmed[name].model_copy(update={"changed_settings": changed})
    return records


def _earlier_baseline(variants: VariantBuilder, leader: Trial, earlier: StudySpec) -> Values:
    """An earlier confirmation's baseline. If the leader is new, the same change to that trial."""
    kept, former = earlier.variants[BASELINE], winner_name(earlier)
    change = {key: v for key, v in kept.items() if earlier.variants[former].get(key) != v}
    if former == variant_name(leader) or not change:
        return variants.of_earlier_baseline(earlier, leader)
    return variants.of_baseline(leader, change, from_defaults=False)


def _refuse_idle_change(spec: StudySpec, leader: Trial, role: str) -> None:
    if spec.resolve(spec.variants[variant_name(leader)]) == spec.resolve(spec.variants[BASELINE]):
        raise InputError(
            f"--baseline: the {role}, trial {leader.record.number}, has these values already, so "
            "it would be compared with itself"
        )


def _refuse_another_baseline(
    variants: VariantBuilder, baseline: Values, leader: Trial, role: str, earlier: StudySpec
) -> None:
    was = variants.resolve(variants.of_earlier_baseline(earlier, leader))
    if differing := {k: v for k, v in variants.resolve(baseline).items() if was.get(k) != v}:
        is_overtaken = winner_name(earlier) != variant_name(leader)
        cause = f"the {role} is now trial {leader.record.number}, and " if is_overtaken else ""
        raise InputError(
            f"{cause}{earlier.name} holds another baseline. The new baseline would have "
            f"{format_point(differing)}. Give this confirmation a new --name."
        )


def _objectives(tuned: StudySpec, confirming: StudySpec) -> list[str]:
    """The tuned study's objectives on the test split, if every variant has them."""
    objectives = list(map(on_test_split, tuned.objectives))
    if any(metric_of(name).needs_task_sequence for name in objectives) and not all(
        to_settings(values).learner.is_sequential for values in confirming.branch_settings()
    ):
        return confirming.objectives  # a joint baseline has no forgetting
    return objectives
