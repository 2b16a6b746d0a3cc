"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from arcl_tune.config.presets import PRESETS
from arcl_tune.errors import InputError

Preset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"{', '.join(PRESETS)}; replaces the file's."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Fix a setting; repeatable.")
]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="The study's name.")]
Root = Annotated[Path, typer.Option(metavar="DIR", help="Where studies and MLflow's store live.")]
Study = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder, ROOT/NAME.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="The study file.")]
Trials = Annotated[int | None, typer.Option(metavar="N", help="Trials in all.")]
Seeds = Annotated[str | None, typer.Option(metavar="0,1,2", help="Every trial's seeds.")]
Split = Annotated[str | None, typer.Option(metavar="val|test", help="Default: the file's, or val.")]
Address = Annotated[
    str | None, typer.Option(metavar="ADDR", help="Join this Ray cluster: HOST:PORT, or auto.")
]
DEFAULT_ROOT = Path("studies")
Report = Annotated[bool, typer.Option(help="End by writing the study's report.")]
Device = Annotated[
    str | None, typer.Option(metavar="cpu|cuda", help="Default: a GPU if there is one.")
]
MovedData = Annotated[
    list[str] | None, typer.Option("--set", metavar="data.path=PATH", help="If the data has moved.")
]


def to_pairs(overrides: list[str] | None, option: str = "--set") -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in overrides or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"{option}: expected KEY=VALUE, not {text!r}")
        if key in pairs:
            raise InputError(f"{option}: {key} is given twice")
        pairs[key] = value
    return pairs
