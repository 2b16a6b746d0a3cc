"""What only a search's file has: a sampler, a stopping rule, objectives and starting points."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, get_args

from arcl_tune.config import scalars
from arcl_tune.config.keys import Key, Values, format_value
from arcl_tune.config.nodes import Node
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import missing_switch
from arcl_tune.config.space import Dimension, refuse_repeats
from arcl_tune.config.spec import Sampler, SamplerName, Stopping, StudySpec
from arcl_tune.metrics import metric_names

MAX_TRIALS = 100_000


def read_sampler(node: Node, dimensions: int) -> Sampler:
    def to_name(text: str) -> str:
        return scalars.to_choice(
            re.sub("(?i)nsga[-_]?(ii|2)", "nsga2", text), get_args(SamplerName)
        )

    readers: dict[str, Any] = {
        "name": to_name,
        "seed": scalars.to_seed,
        "startup_trials": partial(scalars.to_int_between, low=2, high=MAX_TRIALS),
    }
    is_name = isinstance(node.content, str) and node.content
    fields = {"name": node} if is_name else node.fields(readers)
    given = {key: child.scalar(readers[key]) for key, child in fields.items()}
    if given.get("name") == "random" and "startup_trials" in given:
        raise fields["startup_trials"].error("every trial of the random sampler is random")
    return Sampler.model_validate({"startup_trials": max(4, dimensions + 1)} | given)


def read_stopping(node: Node, seeds: int) -> Stopping | None:
    readers: dict[str, Any] = {
        "over": partial(scalars.to_choice, choices=("seeds", "none")),
        "factor": partial(scalars.to_int_between, low=2, high=10),
    }
    fields = {"over": node} if isinstance(node.content, str) else node.fields(readers)
    given = {key: child.scalar(readers[key]) for key, child in fields.items()}
    if given.get("over") == "none":
        if "factor" in given:
            raise fields["factor"].error("no trial is stopped, so nothing reads this")
        return None
    if seeds == 1:
        raise node.error("spares poor trials their further seeds, so it needs at least two")
    return Stopping.model_validate(given)


def read_objectives(node: Node, split: str) -> list[str]:
    def to_metric(text: str) -> str:
        if split == "val" and text.lower().startswith("test/"):
            raise ValueError(f"a search never reads the test split; use val/{text[5:]}")
        return scalars.to_choice(text, metric_names(split))

    objectives = [item.scalar(to_metric) for item in node.items()]
    refuse_repeats(node, objectives)
    return objectives


def read_start(node: Node, spec: StudySpec, keys: Mapping[str, Key]) -> list[Values]:
    points: list[Values] = []
    for item in [] if node.content in ("", []) else node.items():
        nodes = item.dotted(keys)
        point = {key: _read_start_value(nodes[key], key, keys, spec.space) for key in nodes}
        for key in point:
            for branch in spec.branches():
                if need := missing_switch(key, layer(spec.preset, spec.fixed | branch | point)):
                    raise nodes[key].error(f"might not be read; give this starting point {need}")
        if point in points:
            raise item.error("this starting point is listed twice")
        points.append(point)
    return points


def _read_start_value(
    node: Node, key: str, keys: Mapping[str, Key], space: Mapping[str, Dimension]
) -> Any:
    if key not in space:
        raise node.error(f"is not searched; a starting point takes {', '.join(space)}")
    value, dimension = keys[key].read(node), space[key]
    if value not in dimension:
        raise node.error(f"{format_value(value)} is outside the space {dimension}")
    return dimension.value_at(dimension.index_of(value)) if dimension.size < float("inf") else value
