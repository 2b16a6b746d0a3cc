"""From a search to the sweep that confirms it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from arcl_tune.analysis import ranking
from arcl_tune.analysis.confirmation_variants import Variants, read_settings
from arcl_tune.config.keys import Values, format_point, to_settings
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.errors import InputError
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Snapshot, Trial

FRESH_SEEDS = 3
BASELINE = "baseline"


@dataclass(frozen=True)
class Request:
    """The options of `confirm` that define its sweep."""

    name: str
    preset: str
    baseline: Mapping[str, Any] | None = None
    from_defaults: bool = False
    overrides: Mapping[str, Any] | None = None
    seeds: Sequence[int] | str | None = None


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


def winner_name(confirming: StudySpec) -> str:
    """The variant of the trial that won on validation."""
    return next(name for name in confirming.variants if name != BASELINE)


def progress_if_unfinished(snapshot: Snapshot) -> tuple[int, int] | None:
    """The trials that have no run left to train, and the planned ones."""
    done = sum(all(run.is_settled for run in trial.runs) for trial in snapshot.trials)
    return None if snapshot.is_complete else (done, snapshot.study.trial_count)


def confirming_study(
    snapshot: Snapshot, trials: list[Trial], request: Request, earlier: StudySpec | None
) -> StudySpec:
    """The sweep of these trials, the winner first. What an earlier one holds stays in it."""
    tuned, kept = snapshot.study.spec, earlier.variants if earlier else {}
    learners = sorted({values["learner.name"] for values in tuned.branch_settings()})
    overrides = read_settings(request.overrides, "--set", learners)
    variants = Variants(tuned, request.preset, overrides)
    by_name = {variant_name(trial): trial for trial in snapshot.trials}
    names = dict.fromkeys([*map(variant_name, trials), *(n for n in kept if n != BASELINE)])
    rows = {n: variants.of_trial(by_name[n]) if n in by_name else kept[n] for n in names}
    if (baseline := _baseline(variants, trials[0], request, earlier)) is not None:
        rows = {BASELINE: baseline} | rows
    first_fresh = max(tuned.seeds) + 1
    content = {
        "preset": request.preset,
        "fixed": variants.fixed,
        "variants": rows,
        "seeds": earlier.seeds if earlier else list(range(first_fresh, first_fresh + FRESH_SEEDS)),
        "split": "test",
        "resources": tuned.resources.model_dump(exclude_none=True),
        "checkpoint_minutes": tuned.checkpoint_minutes,
    }
    options = Options(overrides=request.overrides, seeds=request.seeds, name=request.name)
    spec = load_sweep(content, options, derived=True)
    if used := sorted(set(spec.seeds) & set(tuned.seeds)):
        raise InputError(
            f"{tuned.name} chose its trials on the seeds {used}; give others with --seeds, "
            "and a new --name if a confirmation has used these"
        )
    if baseline is not None:
        _refuse_idle_change(spec, request, trials[0])
        _refuse_another_baseline(variants, baseline, trials[0], earlier)
    origin = {"confirms": snapshot.study.id, "chosen_early": progress_if_unfinished(snapshot)}
    return spec.model_copy(update=origin | {"objectives": _objectives(tuned, spec)})


def _baseline(
    variants: Variants, winner: Trial, request: Request, earlier: StudySpec | None
) -> Values | None:
    if request.baseline is not None or request.from_defaults:
        learner = (winner.record.settings | variants.overrides)["learner.name"]
        change = read_settings(request.baseline, "--baseline", [learner])
        return variants.of_baseline(winner, change, request.from_defaults or not change)
    if not earlier or BASELINE not in earlier.variants:
        return None
    kept, former = earlier.variants[BASELINE], winner_name(earlier)
    if former == variant_name(winner):
        return variants.as_trained(kept, winner)
    change = {key: v for key, v in kept.items() if earlier.variants[former].get(key) != v}
    return variants.of_baseline(winner, change, from_defaults=not change)


def _refuse_idle_change(spec: StudySpec, request: Request, winner: Trial) -> None:
    ours, theirs = (spec.resolve(spec.variants[name]) for name in (variant_name(winner), BASELINE))
    if request.baseline and not request.from_defaults and ours == theirs:
        raise InputError(
            f"--baseline: the winner, trial {winner.record.number}, has these values already, so "
            "it would be compared with itself"
        )


def _refuse_another_baseline(
    variants: Variants, baseline: Values, winner: Trial, earlier: StudySpec | None
) -> None:
    if not earlier or BASELINE not in earlier.variants:
        return
    was = variants.resolve(variants.as_trained(earlier.variants[BASELINE], winner))
    now = variants.resolve(baseline)
    if differing := {k: v for k, v in now.items() if was.get(k) != v}:
        is_overtaken = winner_name(earlier) != variant_name(winner)
        raise InputError(
            f"the winner is now trial {winner.record.number}, and "
            * is_overtaken
            + f"{earlier.name} holds another baseline: this one would have "
            f"{format_point(differing)}. Give this confirmation a new --name"
        )


def _objectives(tuned: StudySpec, confirming: StudySpec) -> list[str]:
    objectives = [metric.replace("val/", "test/") for metric in tuned.objectives]
    if any(metric_of(name).needs_task_sequence for name in objectives) and not all(
        to_settings(values).learner.is_sequential for values in confirming.branch_settings()
    ):
        return confirming.objectives  # a joint baseline has no forgetting
    return objectives


def winner_file(confirming: StudySpec, snapshot: Snapshot, winner: Trial) -> str:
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
    heading = f"# Trial {winner.record.number} of the search, chosen on the validation split"
    if early := confirming.chosen_early:
        heading += f".\n# The search was unfinished: {early[0]} of its {early[1]} trials had run.\n"
    else:
        heading += f" from trials 0 to {len(snapshot.trials) - 1}.\n"
    return heading + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
