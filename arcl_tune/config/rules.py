"""Which settings a run reads, and which combinations have no meaning."""

from collections.abc import Mapping
from typing import Any

from arcl_tune.config.backbones import backbone_conflicts
from arcl_tune.config.datasets import dataset_facts
from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import KEYS, VARIANTS
from arcl_tune.config.learners import LEARNER, LEARNERS, LearnerSettings
from arcl_tune.config.protocol import Split
from arcl_tune.config.section import Conflicts
from arcl_tune.config.settings import COMPONENTS, KINDS, Settings
from arcl_tune.config.tasks import class_conflicts
from arcl_tune.config.threats import threat_conflicts

VALIDATION_KEYS = ("data.validation", "data.val_fraction")

# These choose a run's parts, and so the settings it reads. Each depends only on earlier ones.
SWITCHES = dict.fromkeys(
    [
        *("data.name", "backbone.name", "backbone.weights", "learner.name", "defense.name"),
        *(f"{component}.enabled" for component in COMPONENTS),
        *(condition.switch for key in KEYS.values() for condition in key.conditions),
    ]
).keys()


def missing_switch(key: str, values: Mapping[str, Any]) -> str | None:
    """What must be set before a run reads `key`, or None if it is read."""
    section, name = key.split(".")
    learner = LEARNER.model(values["learner.name"])
    if section in VARIANTS and not _has(section, values[f"{section}.name"], name):
        owners = [variant for variant in VARIANTS[section] if _has(section, variant, name)]
        return f"{section}.name: {' or '.join(owners) or 'the plug-in that has it'}"
    if section in COMPONENTS and name != "enabled" and not values[f"{section}.enabled"]:
        return f"{section}.enabled: true"
    if key in learner.ignores or (section == "buffer" and not learner.has_memory):
        return f"a learner.name other than {values['learner.name']}"
    for condition in KEYS[key].conditions if key in KEYS else ():
        if not condition.holds(values):
            return condition.remedy
    return None


def read_on(split: Split, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that a run scored on this split reads."""
    return {k: v for k, v in values.items() if split == "val" or k not in VALIDATION_KEYS}


def _has(section: str, variant: str, name: str) -> bool:
    return name in KINDS[section].model(variant).model_fields


def refusal(learner: type[LearnerSettings], method: str) -> str | None:
    """Why a learner cannot take the component or the defense of this name; None if it can."""
    lacks = dict(learner.lacks)
    if not learner.has_memory:
        lacks["buffer"] = "it has no replay buffer"
    if not learner.is_sequential:
        lacks["one network"] = "it learns all tasks at once"
    needs = (COMPONENTS.get(method) or DEFENSES[method]).needs
    return next((lacks[need] for need in needs if need in lacks), learner.refuses.get(method))


def conflicts(settings: Settings) -> Conflicts:
    """Every reason, known before the data is read, why these settings cannot run."""
    yield from _method_conflicts(settings)
    yield from threat_conflicts(settings.threat, settings.defense)
    yield from _raer_conflicts(settings)
    yield from backbone_conflicts(settings.backbone)
    data = settings.data
    facts = dataset_facts(data.name)
    if facts.layout and data.path is None:
        yield ("data.name",), f"data.name: {data.name} needs data.path, set to {facts.layout}"
    if facts.classes:
        yield from class_conflicts(settings, facts.classes)


def _method_conflicts(settings: Settings) -> Conflicts:
    learner, defense = settings.learner, settings.defense.name
    cannot_take = f"learner {learner.name} cannot take"
    for name in settings.components:
        if reason := refusal(type(learner), name):
            takers = ", ".join(n for n, model in LEARNERS.items() if not refusal(model, name))
            problem = f"{cannot_take} {name}, because {reason}; {name} works with {takers}"
            yield (f"{name}.enabled", "learner.name"), problem
    if reason := refusal(type(learner), defense):
        taken = ", ".join(name for name in DEFENSES if not refusal(type(learner), name))
        problem = f"{cannot_take} defense {defense}, because {reason}; it takes {taken}"
        yield ("defense.name", "learner.name"), problem
    is_bufferless = learner.has_memory and settings.buffer.size == 0
    if is_bufferless and learner.needs_exemplars:
        yield ("buffer.size",), f"learner {learner.name} needs a buffer.size of at least 1"
    for name, component in settings.components.items():
        if component.protects_past_tasks and settings.data.tasks == 1:
            problem = f"{name} protects past tasks, so it needs at least two tasks"
            yield ("data.tasks", f"{name}.enabled"), problem
        if is_bufferless and "buffer" in component.needs:
            yield ("buffer.size",), f"{name} needs a buffer.size of at least 1"


def _raer_conflicts(settings: Settings) -> Conflicts:
    steps = settings.threat.train_steps
    if settings.raer.enabled and settings.raer.rho > steps + 1:
        yield (
            ("raer.rho", "threat.train_steps"),
            f"raer.rho is {settings.raer.rho}, but with {steps} attack steps {steps + 1} already "
            "admits every example",
        )
