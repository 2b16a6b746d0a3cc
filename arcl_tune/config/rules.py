"""Which settings a run reads, and which combinations have no meaning."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from arcl_tune.config.datasets import DATASETS, dataset_facts
from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import VARIANTS
from arcl_tune.config.learners import LEARNERS, LearnerSettings, learner_model
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.protocol import EVALUATION_STEPS, Split
from arcl_tune.config.settings import Settings, variant_model

ON_THE_BUFFER = ("aflc", "raer", "lider")
ACROSS_TASKS = ("ssgd", "ewc", "laplace")
COMPONENTS = ON_THE_BUFFER + ACROSS_TASKS
TORCHVISION_BACKBONES = ("resnet50", "efficientnet_b2")
VALIDATION_KEYS = ("data.validation", "data.val_fraction")

# These choose a run's parts, and so the settings it reads. Each depends only on earlier ones.
SWITCHES = (
    "data.name",
    "backbone.name",
    "backbone.weights",
    "learner.name",
    "defense.name",
    *(f"{component}.enabled" for component in COMPONENTS),
    "lider.targets",
    "train.lr_drops",
)

Conflicts = Iterator[tuple[tuple[str, ...], str]]
"""Reasons why settings cannot run, each with the keys that cause it."""


def missing_switch(key: str, values: Mapping[str, Any]) -> str | None:
    """What must be set before a run reads `key`, or None if it is read."""
    section, name = key.split(".")
    learner = learner_model(values["learner.name"])
    if section in VARIANTS and not _has(section, values[f"{section}.name"], name):
        owners = [variant for variant in VARIANTS[section] if _has(section, variant, name)]
        return f"{section}.name: {' or '.join(owners) or 'the plug-in that has it'}"
    if section in COMPONENTS and name != "enabled" and not values[f"{section}.enabled"]:
        return f"{section}.enabled: true"
    if key in learner.ignores or (section == "buffer" and not learner.has_memory):
        return f"a learner.name other than {values['learner.name']}"
    match key:
        case "train.capture" if values["defense.name"] == "score":
            return "a defense.name other than score, whose attack runs in training mode"
        case "threat.train_steps" | "threat.train_step_size" | "aflc.in_attack" | "train.capture":
            if values["defense.name"] == "none" and not values["raer.enabled"]:
                return "a defense.name other than none"
        case "lider.inputs" if values["defense.name"] == "none":
            return "a defense.name other than none"
        case "raer.logits" if not values["aflc.enabled"]:
            return "aflc.enabled: true"
        case "lider.constant_target" if values["lider.targets"] != "constant":
            return "lider.targets: constant"
        case "ssgd.dropout" if is_plugin(values["backbone.name"]):
            return "a built-in backbone.name, since a plug-in brings its own dropout"
        case "train.lr_drop_factor" if values["train.lr_drops"] == "none":
            return "train.lr_drops"
        case "record.task_weights" if not learner.is_sequential:
            return f"a learner.name other than {values['learner.name']}"
        case "data.path" if values["data.name"] == "digits":
            return "data.name to the kind of data there, such as npz or folder"
        case "data.validation" if not dataset_facts(values["data.name"]).is_users_own:
            return "data.name: npz, folder or a plug-in, which may bring a validation split"
        case "data.image_size" if not dataset_facts(values["data.name"]).is_image_files:
            names = [name for name, facts in DATASETS.items() if facts.is_image_files]
            return f"data.name: {' or '.join(names)}"
    return None


def read_on(split: Split, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that a run scored on this split reads."""
    return {k: v for k, v in values.items() if split == "val" or k not in VALIDATION_KEYS}


def _has(section: str, variant: str, name: str) -> bool:
    return name in variant_model(section, variant).model_fields


def refusal(learner: type[LearnerSettings], part: str) -> str | None:
    """Why a learner cannot take a component or a defense."""
    if part in ON_THE_BUFFER and not learner.has_memory:
        return "it has no replay buffer"
    if part in ACROSS_TASKS and not learner.is_sequential:
        return "it learns all tasks at once"
    return learner.refuses.get(part)


def conflicts(settings: Settings) -> Conflicts:
    yield from _learner_conflicts(settings)
    yield from _threat_conflicts(settings)
    data, backbone = settings.data, settings.backbone
    if backbone.weights == "torchvision" and backbone.name not in TORCHVISION_BACKBONES:
        yield (
            ("backbone.weights", "backbone.name"),
            f"torchvision has weights for {' and '.join(TORCHVISION_BACKBONES)}, and none that "
            f"fit {backbone.name}; set backbone.weights to none or to a file",
        )
    facts = dataset_facts(data.name)
    if facts.layout and data.path is None:
        yield ("data.name",), f"data.name: {data.name} needs data.path, set to {facts.layout}"
    if facts.classes:
        yield from class_conflicts(settings, facts.classes)


def _learner_conflicts(settings: Settings) -> Conflicts:
    learner = settings.learner
    enabled = [component for component in COMPONENTS if getattr(settings, component).enabled]
    parts = {f"{name}.enabled": name for name in enabled} | {"defense.name": settings.defense.name}
    for key, part in parts.items():
        if reason := refusal(type(learner), part):
            if part in DEFENSES:
                part = f"defense {part}"
                others = [name for name in DEFENSES if not refusal(type(learner), name)]
                advice = f"it takes {', '.join(others)}"
            else:
                others = [name for name, model in LEARNERS.items() if not refusal(model, part)]
                advice = f"{part} works with {', '.join(others)}"
            yield (
                (key, "learner.name"),
                f"learner {learner.name} cannot take {part}, because {reason}; {advice}",
            )
    for name in enabled:
        if name in ("aflc", "ewc", "laplace") and settings.data.tasks == 1:
            yield (
                ("data.tasks", f"{name}.enabled"),
                f"{name} protects past tasks; one task has none",
            )
    if learner.has_memory and settings.buffer.size == 0:
        users = [f"learner {learner.name}"] if learner.needs_exemplars else []
        users += [name for name in enabled if name in ON_THE_BUFFER]
        if users:
            yield ("buffer.size",), f"{users[0]} needs a buffer.size of at least 1"


def _threat_conflicts(settings: Settings) -> Conflicts:
    threat = settings.threat
    # The attack starts anywhere in the ball, so it may have to cross all of it.
    least = 2 * threat.eps / EVALUATION_STEPS
    if threat.eval_step_size < least and not math.isclose(threat.eval_step_size, least):
        yield (
            ("threat.eval_step_size", "threat.eps"),
            f"{EVALUATION_STEPS} steps of {threat.eval_step_size:.4g} cannot cross twice the "
            f"threat.eps of {threat.eps:.4g}, so robust accuracy would be overstated; set "
            f"threat.eval_step_size to at least {least:.12g}, or leave it out",
        )
    if threat.train_step_size == 0 < threat.eps:
        yield (
            ("threat.train_step_size", "threat.eps"),
            "with a threat.train_step_size of 0 the training attack never leaves its random "
            "start; set it above 0, or leave it out",
        )
    steps = threat.train_steps
    if settings.raer.enabled and settings.raer.rho > steps + 1:
        yield (
            ("raer.rho", "threat.train_steps"),
            f"raer.rho is {settings.raer.rho}, but with {steps} attack steps {steps + 1} already "
            "admits every example",
        )


def class_conflicts(settings: Settings, classes: int) -> Conflicts:
    """What can be judged only from the number of classes, which some data must be read for."""
    learner, buffer = settings.learner, settings.buffer
    if problem := uneven_tasks(classes, settings.data.tasks):
        yield ("data.tasks", "data.name"), problem
    if learner.balances_classes and 0 < buffer.size < classes:
        yield (
            ("buffer.size", "learner.name"),
            f"learner {learner.name} gives every class an equal share of the buffer, so "
            f"buffer.size must be at least {classes}, not {buffer.size}",
        )
    if buffer.poison and settings.data.tasks == classes:
        yield (
            ("buffer.poison", "data.tasks"),
            "buffer.poison swaps a label for another of its task, and these tasks have one class",
        )


def uneven_tasks(classes: int, tasks: int) -> str | None:
    if classes % tasks == 0:
        return None
    divisors = ", ".join(str(count) for count in range(1, classes + 1) if classes % count == 0)
    return f"{classes} classes do not divide into {tasks} equal tasks; data.tasks can be {divisors}"
