"""Checks of a whole study: every trial it could propose must run, and every key must matter."""

from collections.abc import Mapping

from pydantic import ValidationError

from arcl_tune.config.keys import to_settings
from arcl_tune.config.metrics import needs_task_sequence
from arcl_tune.config.nodes import Node
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import conflicts, missing_switch
from arcl_tune.config.spec import StudySpec


def check_every_key_is_read(spec: StudySpec, given: Mapping[str, Node]) -> None:
    branches = [layer(spec.preset, spec.fixed | branch) for branch in spec.branches()]
    for key, node in given.items():
        needs = [missing_switch(key, values) for values in branches]
        if all(needs):
            raise node.error(f"no run would read this setting; set {needs[0]}, or remove it")


def check_combinations(spec: StudySpec, given: Mapping[str, Node], root: Node) -> None:
    numeric = [key for key, dimension in spec.space.items() if dimension.is_numeric]
    for branch in spec.branches():
        raised = [branch | {key: spec.space[key].extremes[1]} for key in numeric]
        for params in (branch, *raised):
            try:
                settings = to_settings(spec.resolve(params))
            except ValidationError as error:  # a rule of a plug-in's own
                raise root.error("; ".join(problem["msg"] for problem in error.errors())) from None
            for keys, reason in conflicts(settings):
                raise next((given[key] for key in keys if key in given), root).error(reason)


def check_trials_are_comparable(spec: StudySpec, searched: Mapping[str, Node]) -> None:
    scores_robustness = any("/clean_" not in objective for objective in spec.objectives)
    trains_with_attack = any("threat.train_steps" in values for values in spec.branch_settings())
    for key, node in searched.items():
        changes_data = key.startswith("data.") and key != "data.augment"
        changes_attack = key in ("threat.eps", "threat.eval_step_size")
        if changes_attack and not scores_robustness:
            if key != "threat.eps" or not trains_with_attack:
                raise node.error("affects neither training nor the objective in this study")
        elif changes_data or changes_attack:
            raise node.error(
                "changes what the objective measures, so the trials could not be ranked; "
                "run one study per value"
            )


def check_objectives_are_defined(spec: StudySpec, node: Node) -> None:
    for objective in filter(needs_task_sequence, spec.objectives):
        for settings in map(to_settings, spec.branch_settings()):
            if not settings.learner.is_sequential or settings.data.tasks == 1:
                raise node.error(f"{objective} needs at least two tasks, learnt one after another")
