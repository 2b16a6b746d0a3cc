"""The commands. Each imports what it needs when it runs, so that --help is instant."""

import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

import arcl_tune
from arcl_tune.config.presets import PRESETS
from arcl_tune.errors import InputError

app = typer.Typer(
    help="Hyperparameter studies for adversarially robust continual learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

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
DEFAULT_ROOT = Path("studies")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"arcl-tune {metadata.version('arcl-tune')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def search(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The study file.")],
    preset: Preset = None,
    overrides: Overrides = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="Trials in all.")] = None,
    seeds: Annotated[str | None, typer.Option(metavar="0,1,2", help="Every trial's seeds.")] = None,
    name: Name = None,
    root: Root = DEFAULT_ROOT,
) -> None:
    """Search the file's space with Optuna on Ray Tune. The same command resumes."""
    from arcl_tune.cli import next_steps, summary

    results = arcl_tune.search(
        file,
        preset=preset,
        overrides=_pairs(overrides),
        trials=trials,
        seeds=seeds,
        name=name,
        root=root,
    )
    summary.print_study(results)
    next_steps.print_after_search(results)
    raise typer.Exit(0 if results.is_complete and results.best else 1)


@app.command()
def train(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="Take the preset and fixed settings here."),
    ] = None,
    preset: Preset = None,
    overrides: Overrides = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="Default: 0.")] = None,
    split: Annotated[str | None, typer.Option(metavar="val|test", help="Default: val.")] = None,
    device: Annotated[
        str | None, typer.Option(metavar="cpu|cuda", help="Default: a GPU if there is one.")
    ] = None,
    cpus: Annotated[int | None, typer.Option(metavar="N", help="Threads. Default: 1.")] = None,
    name: Name = None,
    root: Root = DEFAULT_ROOT,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run's row.")] = False,
) -> None:
    """Train one run in this process, without Ray. The same command resumes."""
    from arcl_tune.analysis.rows import to_json
    from arcl_tune.cli import summary

    results = arcl_tune.train(
        file,
        preset=preset,
        overrides=_pairs(overrides),
        seed=seed,
        split=split,
        device=device,
        cpus=cpus,
        name=name,
        root=root,
    )
    if as_json:
        sys.stdout.write(to_json(results.rows[0]))
    else:
        summary.print_study(results)
    raise typer.Exit(0 if results.best else 1)


@app.command()
def status(study: Study) -> None:
    """Show a study's progress and best trials. Exit status 1 until it is complete."""
    from arcl_tune.cli import summary

    results = arcl_tune.status(study)
    summary.print_study(results)
    raise typer.Exit(0 if results.is_complete else 1)


@app.command()
def export(
    study: Study,
    format: Annotated[str, typer.Option(metavar="json|csv")] = "json",
) -> None:
    """Print one row per run."""
    sys.stdout.write(arcl_tune.export(study, format))


@app.command()
def ui(
    study: Annotated[
        Path | None, typer.Argument(metavar="[STUDY]", help="Go straight to this study.")
    ] = None,
    root: Root = DEFAULT_ROOT,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="Default: from 5000 up.")
    ] = None,
) -> None:
    """Serve MLflow's interface on this machine. Missing runs are mirrored first."""
    from arcl_tune.tracking.ui import open_interface

    open_interface(study, root, port, announce=lambda line: print(line, flush=True))


@app.command()
def init(directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Copy the shipped study files to DIR/search_spaces. None is overwritten."""
    for path, is_new in arcl_tune.init(directory).items():
        print(f"{'wrote' if is_new else 'kept '} {path}")


def _pairs(overrides: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in overrides or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set: expected KEY=VALUE, not {text!r}")
        if key in pairs:
            raise InputError(f"--set: {key} is given twice")
        pairs[key] = value
    return pairs
