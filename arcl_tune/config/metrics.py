"""Names of the metrics: SPLIT/SCENARIO/NAME."""

SCENARIOS = ("class_il", "task_il")
ATTACKS = ("pgd", "autoattack", "rays", "adaptive", "adaptive_autoattack")
NAMES = (
    "balanced_faa",
    "clean_faa",
    "robust_faa",
    "clean_forgetting",
    "robust_forgetting",
    "clean_learning",
)


def metric_names(split: str) -> list[str]:
    return [f"{split}/{scenario}/{name}" for scenario in SCENARIOS for name in NAMES]


def lower_is_better(metric: str) -> bool:
    return metric.endswith("_forgetting")


def needs_task_sequence(metric: str) -> bool:
    return metric.endswith(("_forgetting", "_learning"))
