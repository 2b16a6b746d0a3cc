"""Read a study file and the options that override it."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from arcl_tune.config import checks, scalars
from arcl_tune.config.defenses import DEFENSE
from arcl_tune.config.key import Key, read_fields
from arcl_tune.config.keys import KEYS
from arcl_tune.config.method_keys import StudyKeys
from arcl_tune.config.nodes import Node, from_python
from arcl_tune.config.presets import DEFAULT_PRESET, PRESETS
from arcl_tune.config.protocol import Split
from arcl_tune.config.search_fields import (
    keys_searched_by,
    read_constraints,
    read_objectives,
    read_sampler,
    read_start,
    read_stopping,
)
from arcl_tune.config.space import refuse_repeats
from arcl_tune.config.spec import MAX_TRIALS, Kind, Resources, Seed, StudySpec
from arcl_tune.config.sweep_fields import MAX_CELLS, for_preset, read_grid, variant_nodes
from arcl_tune.config.yaml_reader import read_yaml

StudySource = str | os.PathLike[str] | Mapping[str, Any]

SEARCH_KEYS = ("space", "start", "objective", "constraints", "sampler", "stopping", "trials")
SWEEP_KEYS = ("variants", "grid")
TOP_LEVEL_KEYS = (
    *("name", "preset", "fixed", *SEARCH_KEYS, *SWEEP_KEYS),
    *("seeds", "split", "resources", "checkpoint_minutes", "stall_minutes"),
)
MAX_SEEDS = 1_000
DEFAULT_SEEDS = (0, 1, 2)
DEFAULT_NUMBERS = {"trials": 12, "checkpoint_minutes": 3}

# What Ray Tune and Optuna call the same things.
_ELSEWHERE = {
    "trials": "num_samples n_samples samples n_trials num_trials max_trials budget",
    "space": "param_space search_space config params parameters hyperparameters distributions",
    "objective": "metric metrics mode direction directions",
    "sampler": "search_alg search_algorithm searcher algorithm",
    "stopping": "scheduler pruner stop early_stopping",
    "start": "points_to_evaluate enqueue_trial",
    "grid": "grid_search",
    "resources": "resources_per_trial max_concurrent_trials n_jobs cpus gpus num_cpus num_gpus",
    "name": "study_name experiment_name",
    "the option --root": "root storage storage_path local_dir",
}
_LIST_THE_SEEDS = "list the seeds themselves, such as [0, 1, 2]"
_to_split = partial(scalars.to_choice, choices=get_args(Split))
_VAL = Node("val", "the default")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """What the command line or the Python call lays over the file."""

    preset: str | None = None
    overrides: Mapping[str, Any] | None = None
    trials: int | None = None
    seeds: Sequence[int] | str | None = None
    name: str | None = None
    split: str | None = None
    cpus: float | None = None
    gpus: float | None = None

    def over(self, resources: Resources) -> Resources:
        """The resources of one run, with `cpus` and `gpus` in place of their own where given."""
        amounts = {"cpus": self.cpus, "gpus": self.gpus}
        given = {key: from_python(n, f"--{key}") for key, n in amounts.items() if n is not None}
        return resources.model_copy(update=read_fields(given, Resources))


def load_search(source: StudySource, options: Options) -> StudySpec:
    """The search in a study file, checked."""
    root, fields = _read_source(source, options)
    if "space" not in fields:
        for key in fields.keys() & SWEEP_KEYS:
            raise fields[key].error("a file without a space is a sweep; run 'arcl-tune sweep'")
    if "grid" in fields:
        raise fields["grid"].error("this key belongs to a sweep; a search has lists in its space")
    if "space" not in fields or not fields["space"].fields():
        raise root.error("a search needs a space, such as 'space: {train.lr: [0.03, 0.1]}'")
    return _build("search", root, fields, options)


def load_sweep(source: StudySource, options: Options, derived: bool = False) -> StudySpec:
    """The sweep in a study file, checked.

    A `derived` sweep has another study's fixed settings, and its runs need not read them all.
    """
    root, fields = _read_source(source, options)
    for key in SEARCH_KEYS:
        if key in fields:
            raise fields[key].error(
                "this key belongs to a search, which 'arcl-tune search' runs; a sweep has variants "
                "and a grid"
            )
    if not any(fields[key].content for key in SWEEP_KEYS if key in fields):
        raise root.error(
            "a sweep needs variants or a grid, such as 'grid: {train.lr: [0.03, 0.1]}'"
        )
    return _build("sweep", root, fields, options, derived)


def load_train(source: StudySource | None, options: Options) -> StudySpec:
    """One run with the file's fixed settings, on its first seed. Unless named, the name is ''."""
    root, fields = _read_source(source or {}, options)
    variants = fields["variants"].content if "variants" in fields else {}
    if isinstance(variants, dict) and variants and all(own.content for own in variants.values()):
        logger.warning(
            "%s: train reads only the fixed settings, so this run is none of the variants. "
            "Give a variant's values with --set, or run the whole file.",
            fields["variants"].origin,
        )
    for key in (*SEARCH_KEYS, *SWEEP_KEYS):
        fields.pop(key, None)
    spec = _build("train", root, fields, options)
    name = spec.name if options.name is not None else ""
    return spec.model_copy(update={"name": name, "trials": 1, "seeds": spec.seeds[:1]})


def load_tune_config(config: Mapping[str, Any], cpus: int) -> StudySpec:
    """One run from a Ray Tune config, which has settings beside `preset`, `seed` and `split`."""
    root = from_python(_without_none(config), "config")
    given = root.fields()
    fields = {key: given.pop(key) for key in given.keys() & {"preset", "split"}}
    seed = Key.of(Seed).read(given.pop("seed")) if "seed" in given else 0
    implied = {"name": "tune", "seeds": [seed], "trials": 1, "resources": {"cpus": cpus}}
    fields |= from_python(implied, root.origin).fields() | {"fixed": replace(root, content=given)}
    return _build("train", root, fields, Options())


def _without_none(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if value is not None
    }


def load_any(source: StudySource, options: Options) -> StudySpec:
    """A search, a sweep or one run, by what the file has."""
    fields = _read_source(source, options)[1]
    if fields.keys() & SWEEP_KEYS and "space" not in fields:
        return load_sweep(source, options)
    if fields.keys() & SEARCH_KEYS or options.seeds is not None:
        return load_search(source, options)
    return load_train(source, options)


def _read_source(source: StudySource, options: Options) -> tuple[Node, dict[str, Node]]:
    if isinstance(source, Mapping):
        root, default_name = from_python(source, "study"), "study"
    else:
        root, default_name = read_yaml(Path(source)), Path(source).stem
    for key, node in root.fields().items():
        if any(key in (known, known.split(".")[0]) for known in KEYS):
            raise node.error(
                "settings belong under fixed or space (or variants or grid); indent this line"
            )
        if ours := next((k for k, theirs in _ELSEWHERE.items() if key in theirs.split()), None):
            raise node.error(f"unknown key; did you mean {ours}?")
    fields = {"name": Node(default_name, root.origin, "name")} | root.fields(TOP_LEVEL_KEYS)
    for key in ("preset", "trials", "seeds", "name", "split"):
        if (value := getattr(options, key)) is not None:
            fields[key] = from_python(value, f"--{key}")
    if isinstance(options.seeds, int):
        raise fields["seeds"].error(_LIST_THE_SEEDS)
    return root, fields


def _build(
    kind: Kind, root: Node, fields: dict[str, Node], options: Options, derived: bool = False
) -> StudySpec:
    def field(key: str, default: Any = None) -> Node:
        return fields.get(key) or from_python(default, root.origin)

    preset = field("preset", DEFAULT_PRESET).scalar(partial(scalars.to_choice, choices=PRESETS))
    name = field("name").scalar(_to_name)
    if options.preset is not None and options.name is None:
        name = f"{name}-{preset}"
    split = fields.get("split", _VAL).scalar(_to_split)
    if kind == "search" and split != "val":
        raise field("split").error("a search never reads the test split; use split: val")

    overrides = from_python(options.overrides, "--set")
    variant_parts = variant_nodes(field("variants"))
    if len(variant_parts) > MAX_CELLS:
        raise field("variants").error(f"a study takes at most {MAX_CELLS:,} variants")
    shared = [field("fixed"), overrides, field("space"), field("grid")]
    reader = StudyKeys(shared, variant_parts, preset)
    keys, variants = reader.known, reader.variants
    fixed = field("fixed").dotted(keys) | overrides.dotted(keys)
    searched = field("space").dotted(keys)
    gridded = {key: for_preset(node, preset) for key, node in field("grid").dotted(keys).items()}
    asked_for = overrides.dotted(keys) if derived else fixed
    checks.check_nothing_is_overridden(asked_for, searched, gridded, variants)
    space, own_spaces = reader.space(searched)
    seeds = read_seeds(field("seeds", DEFAULT_SEEDS))
    resources = field("resources").fields(Resources.model_fields)
    numbers = {key: field(key, default) for key, default in DEFAULT_NUMBERS.items()}
    numbers |= {key: fields[key] for key in fields.keys() & {"stall_minutes"}}
    spec = StudySpec(
        kind=kind,
        name=name,
        preset=preset,
        split=split,
        fixed=reader.fixed_values(fixed),
        space=space,
        own_spaces=own_spaces,
        variants=reader.variant_values(),
        grid=read_grid(gridded, reader.for_grid(gridded), max(1, len(variants))),
        start=[],
        objectives=[],
        sampler=read_sampler(field("sampler"), dimensions=len(space)),
        stopping=read_stopping(field("stopping", "none"), len(seeds)),
        seeds=seeds,
        names_its_seeds="seeds" in fields,
        resources=options.over(Resources(**read_fields(resources, Resources))),
        **read_fields(numbers, StudySpec),
    )
    if kind == "search" and variants:
        if spec.trials * len(variants) > MAX_TRIALS:
            raise field("trials").error(f"all variants together take at most {MAX_TRIALS:,} trials")
        searched_by = {name: keys_searched_by(spec, own) for name, own in spec.variants.items()}
        sampler = read_sampler(field("sampler"), dimensions=max(map(len, searched_by.values())))
        spec = spec.model_copy(update={"searched_by": searched_by, "sampler": sampler})
    checks.check_every_key_is_read(spec, asked_for | searched | gridded, variants)
    if split == "test":
        # What was written for the validation split may be scored on the test split as it stands.
        is_for_val = derived or root.fields().get("split", _VAL).scalar(_to_split) == "val"
        own = [] if derived else variants.values()
        stated = overrides.dotted(keys) if is_for_val else fixed
        checks.check_validation_is_unset(stated, gridded, *own)
    checks.check_combinations(spec, fixed | searched | gridded, variants, root)
    start = read_start(field("start"), spec, reader.for_start(field("start")))
    objectives = read_objectives(field("objective", _default_objective(spec)), split)
    trials = len(spec.cells()) if kind == "sweep" else spec.trials
    goal = {"objectives": objectives, "constraints": read_constraints(field("constraints"), split)}
    spec = spec.model_copy(update=goal | {"start": start, "trials": trials})
    if kind == "search":
        checks.check_variants_are_comparable(spec, variants)
    for search in spec.searches().values():
        checks.check_trials_are_comparable(search, {key: searched[key] for key in search.space})
    checks.check_metrics_are_defined(spec, objectives, field("objective"))
    checks.check_metrics_are_defined(spec, spec.constraints, field("constraints"))
    return spec


def _to_name(text: str) -> str:
    if re.search(r"^\.|[/\\\x00-\x1f\x7f]", text) or len(text.encode()) > 200:
        raise ValueError(
            f"{text!r} cannot name a folder: use at most 200 bytes, no slash, "
            "no control character and no leading dot"
        )
    return text


def read_seeds(node: Node) -> list[int]:
    """Distinct seeds, given as a list or as text with commas."""
    if isinstance(node.content, str):
        if node.key and "," not in node.content:
            raise node.error(_LIST_THE_SEEDS)
        node = replace(node, content=[Node(part, node.origin) for part in node.content.split(",")])
    seeds = list(map(Key.of(Seed).read, node.items()))
    if len(seeds) > MAX_SEEDS:
        raise node.error(f"a study takes at most {MAX_SEEDS:,} seeds")
    refuse_repeats(node, seeds)
    return seeds


def _default_objective(spec: StudySpec) -> str:
    defended = any(DEFENSE.model(run[DEFENSE.key]).attacks for run in spec.branch_settings())
    return f"{spec.split}/class_il/{'balanced_faa' if defended else 'clean_faa'}"
