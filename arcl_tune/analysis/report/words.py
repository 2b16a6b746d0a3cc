"""Names and numbers as they stand in sentences."""

from collections.abc import Sequence

from arcl_tune.analysis.comparisons import has_all_images, per_seed
from arcl_tune.analysis.estimates import Spread, spread
from arcl_tune.study.store.snapshot import Trial

SCENARIO_NAMES = {"class_il": "class-IL", "task_il": "task-IL"}
SPLIT_NAMES = {"val": "validation", "test": "test"}
_ATTACK_NAMES = {"autoattack": "AutoAttack", "rays": "RayS", "pgd": "second PGD-20", "faa": "FAA"}


def metric_name(metric: str, beside: str = "") -> str:
    """Without its scenario, if that is the one that `beside` names."""
    _, scenario, name = metric.split("/")
    words = " ".join(_ATTACK_NAMES.get(word, word) for word in name.split("_"))
    return words if beside.endswith(scenario) else f"{SCENARIO_NAMES[scenario]} {words}"


def spread_of(trial: Trial, metric: str) -> Spread | None:
    return spread(per_seed(trial, metric)) if metric in trial.means else None


def on_all_images(trial: Trial, metric: str) -> Spread | None:
    """For a row that has robust FAA, with which an attack on fewer images cannot be compared."""
    return spread_of(trial, metric) if has_all_images(trial, metric) else None


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return ""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def listed(items: Sequence[str], most: int = 6, separator: str = ", ") -> str:
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    last = " and " if separator == ", " else f"{separator}and "
    return last.join(filter(None, (separator.join(items[:-1]), *items[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
