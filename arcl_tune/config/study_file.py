"""Read a study file and the options that override it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from arcl_tune.config import checks, scalars
from arcl_tune.config.keys import KEYS, Key, Values, collect_keys, format_value
from arcl_tune.config.metrics import metric_names
from arcl_tune.config.nodes import Node, from_python
from arcl_tune.config.presets import DEFAULT_PRESET, PRESETS
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import missing_switch
from arcl_tune.config.settings import Split
from arcl_tune.config.space import Dimension, read_dimension, refuse_repeats
from arcl_tune.config.spec import Resources, Sampler, SamplerName, StudySpec
from arcl_tune.config.yaml_reader import read_yaml

StudySource = str | os.PathLike[str] | Mapping[str, Any]

TOP_LEVEL_KEYS = (
    *("name", "preset", "fixed", "space", "start", "objective", "sampler", "trials", "seeds"),
    *("split", "resources", "checkpoint_minutes"),
)
MAX_TRIALS = 100_000
MAX_SEEDS = 1_000
DEFAULT_TRIALS = 12
DEFAULT_SEEDS = (0, 1)
DEFAULT_CHECKPOINT_MINUTES = 3

_LIST_THE_SEEDS = "list the seeds themselves, such as [0, 1, 2]"
_to_seed = partial(scalars.to_int_between, low=0, high=2**32 - 1)
_to_trial_count = partial(scalars.to_int_between, low=1, high=MAX_TRIALS)


@dataclass(frozen=True)
class Options:
    """What the command line or the Python call lays over the file."""

    preset: str | None = None
    overrides: Mapping[str, Any] | None = None
    trials: int | None = None
    seeds: Sequence[int] | str | None = None
    name: str | None = None
    split: str | None = None
    cpus: int | None = None


def load_search(source: StudySource, options: Options) -> StudySpec:
    root, fields = _read_source(source, options)
    if "space" not in fields or not fields["space"].fields():
        raise root.error("a search needs a space, such as 'space: {train.lr: [0.03, 0.1]}'")
    return _build("search", root, fields, options)


def load_train(source: StudySource | None, options: Options) -> StudySpec:
    """One run with the file's fixed settings, on its first seed. Unless named, the name is ''."""
    root, fields = _read_source(source or {}, options)
    for key in ("space", "start", "objective", "sampler", "trials"):
        fields.pop(key, None)
    spec = _build("train", root, fields, options)
    name = spec.name if options.name is not None else ""
    return spec.model_copy(update={"name": name, "trials": 1, "seeds": spec.seeds[:1]})


def _read_source(source: StudySource, options: Options) -> tuple[Node, dict[str, Node]]:
    if isinstance(source, Mapping):
        root, default_name = from_python(source, "study"), "study"
    else:
        root, default_name = read_yaml(Path(source)), Path(source).stem
    for key, node in root.fields().items():
        if any(key in (known, known.split(".")[0]) for known in KEYS):
            raise node.error("settings belong under fixed or space, indented")
    fields = {"name": Node(default_name, root.origin, "name")} | root.fields(TOP_LEVEL_KEYS)
    for key in ("preset", "trials", "seeds", "name", "split"):
        if (value := getattr(options, key)) is not None:
            fields[key] = from_python(value, f"--{key}")
    if options.cpus is not None:
        fields["resources"] = from_python({"cpus": options.cpus}, "--cpus")
    if isinstance(options.seeds, int):
        raise fields["seeds"].error(_LIST_THE_SEEDS)
    return root, fields


def _build(
    kind: Literal["search", "train"], root: Node, fields: dict[str, Node], options: Options
) -> StudySpec:
    def field(key: str, default: Any = None) -> Node:
        return fields.get(key) or from_python(default, root.origin)

    preset = field("preset", DEFAULT_PRESET).scalar(partial(scalars.to_choice, choices=PRESETS))
    name = field("name").scalar(_to_name)
    if options.preset is not None and options.name is None:
        name = f"{name}-{preset}"
    split = field("split", "val").scalar(partial(scalars.to_choice, choices=get_args(Split)))
    if kind == "search" and split != "val":
        raise field("split").error("a search never reads the test split; use split: val")

    overrides = from_python(options.overrides, "--set")
    keys = _keys_of(field("fixed"), overrides, field("space"))
    fixed = field("fixed").dotted(keys) | overrides.dotted(keys)
    searched = field("space").dotted(keys)
    for key in fixed:
        if key in searched:
            raise fixed[key].error(f"is searched at {searched[key].origin}, so it cannot be set")
    space = {key: read_dimension(node, keys[key]) for key, node in searched.items()}
    spec = StudySpec(
        kind=kind,
        name=name,
        preset=preset,
        split=split,
        fixed={key: keys[key].read(node) for key, node in fixed.items()},
        space=space,
        start=[],
        objectives=[],
        sampler=_read_sampler(field("sampler"), dimensions=len(space)),
        trials=field("trials", DEFAULT_TRIALS).scalar(_to_trial_count),
        seeds=_read_seeds(field("seeds", DEFAULT_SEEDS)),
        resources=_read_resources(field("resources")),
        checkpoint_minutes=field("checkpoint_minutes", DEFAULT_CHECKPOINT_MINUTES).scalar(
            _to_non_negative
        ),
    )
    checks.check_every_key_is_read(spec, fixed | searched)
    checks.check_combinations(spec, fixed | searched, root)
    start = _read_start(fields["start"], spec, keys) if "start" in fields else []
    objectives = _read_objectives(field("objective", _default_objective(spec)), split)
    spec = spec.model_copy(update={"start": start, "objectives": objectives})
    checks.check_trials_are_comparable(spec, searched)
    checks.check_objectives_are_defined(spec, field("objective"))
    return spec


def _keys_of(*parts: Node) -> dict[str, Key]:
    """The learners are read first, because a plug-in brings settings of its own."""

    def to_learner(text: str) -> str:
        name: str = KEYS["learner.name"].parse(text)
        collect_keys([name])
        return name

    nodes = [item for part in parts for node in part.find("learner.name") for item in node.items()]
    return collect_keys([node.scalar(to_learner) for node in nodes])


def _to_name(text: str) -> str:
    if re.search(r"^\.|[/\\\x00-\x1f\x7f]", text) or len(text.encode()) > 200:
        raise ValueError(
            f"{text!r} cannot name a folder: use at most 200 bytes, no slash, "
            "no control character and no leading dot"
        )
    return text


def _to_non_negative(text: str) -> float:
    if (number := scalars.to_float(text)) < 0:
        raise ValueError(f"must be 0 or more, not {text}")
    return number


def _read_seeds(node: Node) -> list[int]:
    if isinstance(node.content, str):
        if node.key and "," not in node.content:
            raise node.error(_LIST_THE_SEEDS)
        node = replace(node, content=[Node(part, node.origin) for part in node.content.split(",")])
    seeds = [item.scalar(_to_seed) for item in node.items()]
    if len(seeds) > MAX_SEEDS:
        raise node.error(f"a study takes at most {MAX_SEEDS:,} seeds")
    refuse_repeats(node, seeds)
    return seeds


def _read_sampler(node: Node, dimensions: int) -> Sampler:
    def to_name(text: str) -> str:
        return scalars.to_choice(
            re.sub("(?i)nsga[-_]?(ii|2)", "nsga2", text), get_args(SamplerName)
        )

    readers: dict[str, Any] = {
        "name": to_name,
        "seed": _to_seed,
        "startup_trials": partial(scalars.to_int_between, low=2, high=MAX_TRIALS),
    }
    is_name = isinstance(node.content, str) and node.content
    fields = {"name": node} if is_name else node.fields(readers)
    given = {key: child.scalar(readers[key]) for key, child in fields.items()}
    if given.get("name") == "random" and "startup_trials" in given:
        raise fields["startup_trials"].error("every trial of the random sampler is random")
    return Sampler.model_validate({"startup_trials": max(4, dimensions + 1)} | given)


def _read_resources(node: Node) -> Resources:
    fields = node.fields(["cpus", "gpus"])
    amounts = {key: child.scalar(_to_non_negative) for key, child in fields.items()}
    for key, amount in amounts.items():
        if amount > 1 and not amount.is_integer():
            raise fields[key].error("above 1 it must be a whole number")
        if amount < 0.01 and (key == "cpus" or amount > 0):
            raise fields[key].error("must be at least 0.01")
    if amounts.get("gpus", 0) > 1:
        raise fields["gpus"].error("a run trains on one GPU, so ask for at most 1")
    return Resources.model_validate(amounts)


def _default_objective(spec: StudySpec) -> str:
    defended = any(values["defense.name"] != "none" for values in spec.branch_settings())
    return f"{spec.split}/class_il/{'balanced_faa' if defended else 'clean_faa'}"


def _read_objectives(node: Node, split: str) -> list[str]:
    def to_metric(text: str) -> str:
        if split == "val" and text.lower().startswith("test/"):
            raise ValueError(f"a search never reads the test split; use val/{text[5:]}")
        return scalars.to_choice(text, metric_names(split))

    objectives = [item.scalar(to_metric) for item in node.items()]
    refuse_repeats(node, objectives)
    return objectives


def _read_start(node: Node, spec: StudySpec, keys: Mapping[str, Key]) -> list[Values]:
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
