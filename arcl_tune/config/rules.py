"""Which settings a run reads, and which combinations have no meaning."""

from collections.abc import Iterator, Mapping
from typing import Any

from arcl_tune.config.keys import KEYS, variants
from arcl_tune.config.settings import EVALUATION_STEPS, Settings

COMPONENTS = ("aflc", "raer", "lider")
USER_DATA = ("npz", "folder")
CLASS_COUNTS = {"digits": 10, "mnist": 10, "fashion_mnist": 10, "cifar10": 10, "cifar100": 100}
MEMORY_LEARNERS = [
    name
    for name, model in variants("learner").items()
    if getattr(model, "has_memory")  # noqa: B009
]

# These choose a run's parts, and so the settings it reads. Each depends only on earlier ones.
SWITCHES = (
    "data.name",
    "backbone.name",
    "learner.name",
    "defense.name",
    *(f"{component}.enabled" for component in COMPONENTS),
    "lider.targets",
)


def missing_switch(key: str, values: Mapping[str, Any]) -> str | None:
    """What must be set before a run reads `key`, or None if it is read."""
    section, name = key.split(".")
    owners = KEYS[key].owners
    if owners and values[f"{section}.name"] not in owners:
        return f"{section}.name: {' or '.join(owners)}"
    if section in COMPONENTS and name != "enabled" and not values[f"{section}.enabled"]:
        return f"{section}.enabled: true"
    if section == "buffer" and values["learner.name"] not in MEMORY_LEARNERS:
        return f"learner.name: {' or '.join(MEMORY_LEARNERS)}"
    match key:
        case "threat.train_steps" | "threat.train_step_size" | "aflc.in_attack":
            if values["defense.name"] == "none" and not values["raer.enabled"]:
                return "a defense.name other than none"
        case "raer.logits" if not values["aflc.enabled"]:
            return "aflc.enabled: true"
        case "lider.constant_target" if values["lider.targets"] != "constant":
            return "lider.targets: constant"
        case "data.path" if values["data.name"] == "digits":
            return "data.name to the kind of data there, such as npz or folder"
        case "data.image_size" if values["data.name"] != "folder":
            return "data.name: folder"
    return None


def conflicts(settings: Settings) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each reason why `settings` cannot run, with the keys that cause it."""
    data, learner = settings.data, settings.learner
    for component in COMPONENTS:
        if getattr(settings, component).enabled and not learner.has_memory:
            yield (
                (f"{component}.enabled", "learner.name"),
                f"{component} needs a replay buffer, and learner {learner.name} has none; "
                f"use learner.name: {' or '.join(MEMORY_LEARNERS)}",
            )
    if settings.aflc.enabled and data.tasks == 1:
        yield ("data.tasks", "aflc.enabled"), "aflc protects past tasks, and one task has no past"
    if EVALUATION_STEPS * settings.threat.eval_step_size < settings.threat.eps:
        yield (
            ("threat.eval_step_size", "threat.eps"),
            f"{EVALUATION_STEPS} steps of threat.eval_step_size cannot reach threat.eps, "
            "so robust accuracy would be overstated",
        )
    steps = settings.threat.train_steps
    if settings.raer.enabled and settings.raer.rho > steps + 1:
        yield (
            ("raer.rho", "threat.train_steps"),
            f"raer.rho is {settings.raer.rho}, but with {steps} attack steps {steps + 1} already "
            "admits every example",
        )
    if data.name in USER_DATA and data.path is None:
        yield ("data.name",), f"data.name: {data.name} needs data.path"
    if data.name in CLASS_COUNTS and (problem := uneven_tasks(CLASS_COUNTS[data.name], data.tasks)):
        yield ("data.tasks", "data.name"), problem


def uneven_tasks(classes: int, tasks: int) -> str | None:
    if classes % tasks == 0:
        return None
    divisors = ", ".join(str(count) for count in range(1, classes + 1) if classes % count == 0)
    return f"{classes} classes do not divide into {tasks} equal tasks; data.tasks can be {divisors}"
