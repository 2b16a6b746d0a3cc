"""Checks of a whole study: every trial it could propose must run, and every key must matter."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from arcl_tune.config.defenses import DEFENSE, IF_ATTACKED
from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.nodes import Node
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import VALIDATION_KEYS, conflicts, missing_switch
from arcl_tune.config.spec import StudySpec
from arcl_tune.metrics import metric_of

Nodes = Mapping[str, Node]
Variants = Mapping[str, Nodes]

_OF_BOTH_ATTACKS = ("threat.eps", "threat.norm")
_OF_THE_EVALUATION_ATTACK = (*_OF_BOTH_ATTACKS, "threat.eval_step_size")


def check_nothing_is_overridden(
    fixed: Nodes, searched: Nodes, gridded: Nodes, variants: Variants
) -> None:
    """Refuse a value that the space, the grid or every variant would replace."""
    for key, node in fixed.items():
        if key in searched:
            raise node.error(
                f"this setting is searched at {searched[key].origin}, so it cannot be set"
            )
    for nodes in (fixed, *variants.values()):
        for key in filter(gridded.__contains__, nodes):
            raise nodes[key].error(
                f"this setting is in the grid at {gridded[key].origin}, so it cannot be set"
            )
    for key, node in {**fixed, **searched}.items():
        if variants and all(key in nodes for nodes in variants.values()):
            raise node.error("every variant sets this itself, so no run would read it")


def check_every_key_is_read(spec: StudySpec, given: Nodes, variants: Variants) -> None:
    """Refuse a setting that no run reads. A variant's own must be read by one of its runs."""
    branches: dict[str | None, list[Values]] = {}
    for variant, params in spec.named_branches():
        branches.setdefault(variant, []).append(layer(spec.preset, spec.fixed | params))
    for key, node in given.items():
        takers = [
            runs for name, runs in branches.items() if key not in variants.get(name or "", ())
        ]
        _require_a_reader(key, node, spec.fixed.get(key), [run for runs in takers for run in runs])
    for variant, nodes in variants.items():
        for key, node in nodes.items():
            _require_a_reader(key, node, spec.variants[variant][key], branches[variant])


def _require_a_reader(key: str, node: Node, value: Any, runs: list[Values]) -> None:
    """`value` is None if the setting is searched or in the grid."""
    own_steps = (DEFENSE.model(values[DEFENSE.key]).steps for values in runs)
    if key == "threat.train_steps" and value and value in own_steps:
        return  # it states what the defense does anyway
    if all(missing_switch(key, values) for values in runs):
        need = missing_switch(key, runs[0])
        raise node.error(f"no run would read this setting; set {need}, or remove it")


def check_validation_is_unset(*given: Nodes) -> None:
    """Refuse settings of the validation split, in a study that is scored on the test split."""
    for nodes in given:
        for key in filter(nodes.__contains__, VALIDATION_KEYS):
            raise nodes[key].error(
                "no run would read this setting, since a run on the test split has no validation "
                "split; set split: val, or remove it"
            )


def check_combinations(spec: StudySpec, given: Nodes, variants: Variants, root: Node) -> None:
    """Refuse a study in which any trial would have settings that conflict."""
    searches = spec.searches()
    for variant, branch in spec.named_branches():
        nodes = {**given, **variants.get(variant or "", {})}
        space = searches.get(variant, spec).space
        raised = [branch | {key: dim.extremes[1]} for key, dim in space.items() if dim.is_numeric]
        for params in (branch, *raised):
            try:
                settings = to_settings(spec.resolve(params))
            except ValidationError as error:  # a rule of a plug-in's own
                raise root.error("; ".join(problem["msg"] for problem in error.errors())) from None
            for keys, reason in conflicts(settings):
                culprit = next((nodes[key] for key in keys if key in nodes), root)
                raise culprit.error(f"in the variant {variant}, {reason}" if variant else reason)


def check_trials_are_comparable(spec: StudySpec, searched: Nodes) -> None:
    """Refuse a searched setting that changes nothing, or changes what the objective measures."""
    metrics = [*spec.objectives, *spec.constraints]
    scores_robustness = any("robust" in metric_of(name).matrices for name in metrics)
    trains_with_attack = any(map(IF_ATTACKED.holds, spec.branch_settings()))
    for key, node in searched.items():
        if key.startswith("record.") or key == "train.capture":
            raise node.error("this setting changes no result, so it belongs under fixed")
        if key == "buffer.size" and spec.stopping:
            raise node.error(
                "the buffer's size is a cost, and stopping would prune every size but the largest"
            )
        if key in _OF_THE_EVALUATION_ATTACK and not scores_robustness:
            if key not in _OF_BOTH_ATTACKS or not trains_with_attack:
                raise node.error(
                    "this setting affects neither training nor the objective in this study"
                )
        elif _changes_the_measure(key):
            raise node.error(
                "this setting changes what the objective measures, so the trials could not be "
                "ranked; run one study per value"
            )


def check_variants_are_comparable(spec: StudySpec, variants: Variants) -> None:
    """Refuse a search whose variants would be scored on other images or under other attacks."""
    taken: dict[str | None, list[Values]] = {}
    for variant, params in spec.named_branches(ends=True):
        taken.setdefault(variant, []).append(spec.resolve(params))
    for nodes in variants.values():
        for key in filter(_changes_the_measure, nodes):
            if len({frozenset(run.get(key) for run in runs) for runs in taken.values()}) > 1:
                raise nodes[key].error(
                    "this setting changes what the scores measure, so the variants could not be "
                    "compared; put it under fixed, and run one study per value"
                )


def _changes_the_measure(key: str) -> bool:
    return key in _OF_THE_EVALUATION_ATTACK or (key.startswith("data.") and key != "data.augment")


def check_metrics_are_defined(spec: StudySpec, metrics: Iterable[str], node: Node) -> None:
    """Refuse an objective or a constraint that some trial would have no value for."""
    for metric in (name for name in metrics if metric_of(name).needs_task_sequence):
        for settings in map(to_settings, spec.branch_settings()):
            if not settings.learner.is_sequential or settings.data.tasks == 1:
                raise node.error(f"{metric} needs at least two tasks, learnt one after another")
