"""What only a search's file has: a sampler, a stopping rule, its goal and starting points."""

import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from arcl_tune.config import plugins, scalars
from arcl_tune.config.key import Key, read_fields
from arcl_tune.config.keys import Values, format_value
from arcl_tune.config.nodes import Node
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import missing_switch
from arcl_tune.config.space import Dimension, refuse_repeats
from arcl_tune.config.spec import Bounds, Sampler, Stopping, StudySpec
from arcl_tune.metrics import metric_names


def read_sampler(node: Node, dimensions: int) -> Sampler:
    """A sampler, given as its name or as a mapping."""
    if isinstance(node.content, str) and node.content:
        fields = {"name": node}
    else:
        fields = node.fields(Sampler.model_fields)
    if (name := fields.get("name")) and not plugins.is_plugin(name.scalar(str)):
        fields["name"] = replace(
            name, content=re.sub("(?i)nsga[-_]?ii|nsga[-_]2", "nsga2", name.scalar(str))
        )
    given = read_fields(fields, Sampler)
    if given.get("name") == "random" and "startup_trials" in given:
        raise fields["startup_trials"].error(
            "every trial of the random sampler is random; remove this line"
        )
    if plugins.is_plugin(given.get("name", "")):
        _check_arguments(given["name"], fields)
    return Sampler.model_validate({"startup_trials": max(4, dimensions + 1)} | given)


def takes_a_seed(build: Callable[..., Any]) -> bool:
    """Whether a plug-in sampler is called with `seed`, which it may take among **options."""
    parameters = inspect.signature(build).parameters.values()
    return any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters)


def _check_arguments(reference: str, fields: Mapping[str, Node]) -> None:
    """Refuse a plug-in sampler that needs more than a seed, or would not read the given one."""
    build = plugins.load(reference)
    try:
        inspect.signature(build).bind(**({"seed": 0} if takes_a_seed(build) else {}))
    except (TypeError, ValueError) as problem:
        raise fields["name"].error(
            f"{reference} cannot be called with a seed alone ({problem}); name a function that "
            "takes `seed` and returns the sampler"
        ) from None
    if "seed" in fields and not takes_a_seed(build):
        raise fields["seed"].error(f"{reference} takes no `seed`; add one, or remove this line")


def read_stopping(node: Node, seeds: int) -> Stopping | None:
    """A stopping rule, given as a word or as a mapping; None if every trial finishes."""
    fields = {"over": node} if isinstance(node.content, str) else node.fields(Stopping.model_fields)
    stopping = Stopping.model_validate(read_fields(fields, Stopping))
    if stopping.over == "none":
        if "factor" in fields:
            raise fields["factor"].error("no trial is stopped, so nothing reads this setting")
        return None
    if seeds == 1:
        raise node.error(
            "stopping spares poor trials their further seeds, so it needs at least two"
        )
    return stopping


def read_objectives(node: Node, split: str) -> list[str]:
    """The full names of one metric or several."""
    objectives = [_read_metric(item, split) for item in node.items()]
    refuse_repeats(node, objectives)
    return objectives


def read_constraints(node: Node, split: str) -> dict[str, Bounds]:
    """The bounds on some metrics, by their full names."""
    constraints, names = {}, []
    for name, item in node.fields().items():
        names.append(_read_metric(replace(item, content=name), split))
        given = item.fields(Bounds.model_fields) if isinstance(item.content, dict) else {}
        if not given:
            raise item.error("a constraint takes min, max or both, in percent, as in {min: 40}")
        constraints[names[-1]] = bounds = Bounds(**read_fields(given, Bounds))
        if bounds.min is not None and bounds.max is not None and bounds.min > bounds.max:
            raise item.error(f"min ({bounds.min:g}) must not be above max ({bounds.max:g})")
    refuse_repeats(node, names)
    return constraints


def _read_metric(node: Node, split: str) -> str:
    def to_metric(text: str) -> str:
        if split == "val" and text.lower().startswith("test/"):
            raise ValueError(f"a search never reads the test split; use val/{text[5:]}")
        return scalars.to_choice(text, metric_names(split))

    return node.scalar(to_metric)


def keys_searched_by(spec: StudySpec, own: Values) -> list[str]:
    """The keys of the space that a variant with these values reads and does not fix."""
    space = {key: dimension for key, dimension in spec.space.items() if key not in own}
    alone = spec.model_copy(update={"fixed": spec.fixed | own, "space": space})
    return [key for key in space if any(alone.reads(key, branch) for branch in alone.branches())]


def read_start(node: Node, spec: StudySpec, keys: Mapping[str, Key]) -> list[Values]:
    """The points that a search tries first. A variant takes the values that it searches."""
    points: list[Values] = []
    for item in [] if node.content in ("", []) else node.items():
        nodes = item.dotted(keys)
        point = {key: _read_start_value(nodes[key], key, keys, spec.space) for key in nodes}
        for search in spec.searches().values():
            own = {key: value for key, value in point.items() if key in search.space}
            for key, branch in itertools.product(own, search.branches()):
                if need := missing_switch(key, layer(spec.preset, search.fixed | branch | own)):
                    raise nodes[key].error(
                        f"a trial might not read this setting; give this starting point {need}"
                    )
        if point in points:
            raise item.error("this starting point is listed twice")
        points.append(point)
    return points


def _read_start_value(
    node: Node, key: str, keys: Mapping[str, Key], space: Mapping[str, Dimension]
) -> Any:
    if key not in space:
        raise node.error(f"this setting is not searched; a starting point takes {', '.join(space)}")
    value, dimension = keys[key].read(node), space[key]
    if value not in dimension:
        raise node.error(f"{format_value(value)} is outside the space {dimension}")
    return dimension.value_at(dimension.index_of(value)) if dimension.size < float("inf") else value
