"""Which settings a run reads, and which combinations have no meaning."""

from collections.abc import Iterator, Mapping
from typing import Any

from arcl_tune.config.backbones import backbone_conflicts
from arcl_tune.config.datasets import dataset_facts
from arcl_tune.config.defenses import DEFENSE, DEFENSES
from arcl_tune.config.keys import KEYS
from arcl_tune.config.learners import LEARNER, LEARNERS, LearnerSettings
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.protocol import Split
from arcl_tune.config.section import Conflicts, MethodSettings
from arcl_tune.config.settings import COMPONENTS, KINDS, AddOnSettings, Settings
from arcl_tune.config.tasks import class_conflicts
from arcl_tune.config.threats import threat_conflicts

VALIDATION_KEYS = ("data.validation", "data.val_fraction")


def _after_its_switches(key: str) -> Iterator[str]:
    for condition in KEYS[key].conditions:
        yield from _after_its_switches(condition.switch)
    yield key


# These choose a run's parts, and so the settings it reads. Each depends only on earlier ones.
SWITCHES = dict.fromkeys(
    [
        *("data.name", "backbone.name", "backbone.weights"),
        *(kind.key for kind in KINDS.values()),
        *(f"{component}.enabled" for component in COMPONENTS),
        "threat.norm",
        *(switch for key in KEYS for switch in _after_its_switches(key) if switch != key),
    ]
).keys()


def missing_switch(key: str, values: Mapping[str, Any]) -> str | None:
    """What must be set before a run reads `key`, or None if it is read."""
    section, name = key.split(".")
    learner = LEARNER.model(values["learner.name"])
    if (kind := KINDS.get(section)) and name not in kind.model(values[kind.key]).model_fields:
        owners = [method for method, model in kind.built_in.items() if name in model.model_fields]
        return f"{kind.key}: {' or '.join(owners) or 'the plug-in that has it'}"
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


def refusal(
    learner: type[LearnerSettings], name: str, method: MethodSettings | None = None
) -> str | None:
    """Why a learner cannot take a method; None if it can.

    A built-in component or defense is known by its name, so it needs no `method`.
    """
    lacks = dict(learner.lacks)
    if not learner.has_memory:
        lacks["buffer"] = "it has no replay buffer"
    if not learner.is_sequential:
        lacks["one network"] = "it learns all tasks at once"
    needs = (method or COMPONENTS.get(name) or DEFENSES[name]).needs
    return next((lacks[need] for need in needs if need in lacks), learner.refuses.get(name))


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
    learner, defense = settings.learner, settings.defense
    cannot_take = f"learner {learner.name} cannot take"
    beside = _beside_the_learner(settings)
    for key, (name, method) in beside.items():
        if not (reason := refusal(type(learner), name, method)):
            continue
        if method is defense:
            taken = ", ".join(each for each in DEFENSES if not refusal(type(learner), each))
            problem = f"{cannot_take} defense {name}, because {reason}; it takes {taken}"
        else:
            takers = ", ".join(n for n, each in LEARNERS.items() if not refusal(each, name, method))
            problem = f"{cannot_take} {name}, because {reason}; {name} works with {takers}"
        yield (key, "learner.name"), problem
    is_bufferless = learner.has_memory and settings.buffer.size == 0
    if is_bufferless and learner.needs_exemplars:
        yield ("buffer.size",), f"learner {learner.name} needs a buffer.size of at least 1"
    for key, (name, method) in beside.items():
        protects_past_tasks = isinstance(method, AddOnSettings) and method.protects_past_tasks
        if protects_past_tasks and settings.data.tasks == 1:
            yield ("data.tasks", key), f"{name} protects past tasks, so it needs at least two tasks"
        if is_bufferless and "buffer" in method.needs:
            yield ("buffer.size",), f"{name} needs a buffer.size of at least 1"


def _beside_the_learner(settings: Settings) -> dict[str, tuple[str, MethodSettings]]:
    """A run's other methods, each with its name, by the key that chooses it."""
    methods: dict[str, tuple[str, MethodSettings]] = {
        f"{name}.enabled": (name, component)
        for name, component in settings.components.items()
        if name in COMPONENTS
    }
    for section, kind in KINDS.items():
        name = getattr(method := getattr(settings, section), kind.field)
        if kind is DEFENSE or (kind is not LEARNER and is_plugin(name)):
            methods[kind.key] = name, method
    return methods


def _raer_conflicts(settings: Settings) -> Conflicts:
    steps = settings.threat.train_steps
    if settings.raer.enabled and settings.raer.rho > steps + 1:
        yield (
            ("raer.rho", "threat.train_steps"),
            f"raer.rho is {settings.raer.rho}, but with {steps} attack steps {steps + 1} already "
            "admits every example",
        )
