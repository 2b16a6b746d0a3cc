"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from arcl_tune.config.presets import PRESETS
from arcl_tune.errors import InputError

DEFAULT_ROOT = Path("studies")


def option(metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **limits)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


File = Annotated[Path, argument("FILE", "The study file (YAML).")]
Study = Annotated[Path, argument("STUDY", "The study's folder, such as studies/aflc_alpha.")]
Preset = Annotated[str | None, option("NAME", f"Use another preset: {', '.join(PRESETS)}.")]
Overrides = Annotated[
    list[str] | None, option("KEY=VALUE", "Give a setting a fixed value. Repeatable.", "--set")
]
MovedData = Annotated[
    list[str] | None, option("data.path=PATH", "Say where the data is, if it has moved.", "--set")
]
Name = Annotated[str | None, option("NAME", "Name the study and its folder.", "--name")]
Root = Annotated[Path, option("DIR", "The folder that holds the studies and MLflow's store.")]
Trials = Annotated[int | None, option("N", "The total number of trials. Default: the file's.")]
Seeds = Annotated[str | None, option("0,1,2", "The seeds of every trial. Default: the file's.")]
SplitName = Annotated[
    str | None, option("val|test", "The split to score on. Default: the file's, or else val.")
]
Cpus = Annotated[
    float | None, option("N", "The CPUs, and so the threads, of one run. Default: the study's.")
]
Gpus = Annotated[
    float | None, option("N", "One run's share of a GPU, or 0 for none. Default: the study's.")
]
Address = Annotated[str | None, option("ADDR", "Join this Ray cluster: HOST:PORT, or auto.")]
Device = Annotated[str | None, option("cpu|cuda", "Where to run. Default: a GPU if there is one.")]
Retrain = Annotated[
    bool, typer.Option("--retrain", help="If the code has changed, train its runs again.")
]
KeepRuns = Annotated[
    bool, typer.Option("--keep-runs", help="If the code has changed, keep its runs and say so.")
]
Report = Annotated[bool, typer.Option(help="Write the study's report at the end.")]


def to_pairs(overrides: list[str] | None, option: str = "--set") -> dict[str, str]:
    """Parse the KEY=VALUE texts of a repeated option."""
    pairs: dict[str, str] = {}
    for text in overrides or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"{option}: expected KEY=VALUE, not {text!r}")
        if key in pairs:
            raise InputError(f"{option}: {key} is given twice")
        pairs[key] = value
    return pairs
