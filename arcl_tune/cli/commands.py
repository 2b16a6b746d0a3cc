"""The commands. Each imports what it needs when it runs, so that --help is instant."""

import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

import arcl_tune
from arcl_tune.cli.options import (
    DEFAULT_ROOT,
    Address,
    Device,
    File,
    MovedData,
    Name,
    Overrides,
    Preset,
    Report,
    Root,
    Seeds,
    Split,
    Study,
    Trials,
    to_pairs,
)
from arcl_tune.metrics import ATTACKS

app = typer.Typer(
    help="Hyperparameter studies for adversarially robust continual learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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
    file: File,
    preset: Preset = None,
    overrides: Overrides = None,
    trials: Trials = None,
    seeds: Seeds = None,
    name: Name = None,
    root: Root = DEFAULT_ROOT,
    address: Address = None,
    report: Report = True,
) -> None:
    """Search the file's space with Optuna on Ray Tune. The same command resumes."""
    results = arcl_tune.search(
        file,
        preset=preset,
        overrides=to_pairs(overrides),
        trials=trials,
        seeds=seeds,
        name=name,
        root=root,
        address=address,
        report=report,
    )
    _conclude(results)


@app.command()
def sweep(
    file: File,
    preset: Preset = None,
    overrides: Overrides = None,
    seeds: Seeds = None,
    split: Split = None,
    name: Name = None,
    root: Root = DEFAULT_ROOT,
    address: Address = None,
    report: Report = True,
) -> None:
    """Train every variant × grid point × seed of the file. The same command resumes."""
    results = arcl_tune.sweep(
        file,
        preset=preset,
        overrides=to_pairs(overrides),
        seeds=seeds,
        split=split,
        name=name,
        root=root,
        address=address,
        report=report,
    )
    _conclude(results)


@app.command()
def plan(
    file: File,
    preset: Preset = None,
    overrides: Overrides = None,
    trials: Trials = None,
    seeds: Seeds = None,
    split: Split = None,
    name: Name = None,
    root: Root = DEFAULT_ROOT,
    slots: Annotated[
        int | None, typer.Option(metavar="N", help="Runs at once. Default: what fits here.")
    ] = None,
) -> None:
    """Check the file, time a few real steps, and predict the study's time, memory and disk."""
    predicted = arcl_tune.plan(
        file,
        preset=preset,
        overrides=to_pairs(overrides),
        trials=trials,
        seeds=seeds,
        split=split,
        name=name,
        root=root,
        slots=slots,
    )
    from arcl_tune.cli.plan_summary import print_plan

    print_plan(predicted, root)


@app.command()
def confirm(
    study: Study,
    top: Annotated[int, typer.Option(metavar="N", help="How many of the best trials.")] = 3,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Also train the winner with this change; repeatable. "
            "'defaults' gives the searched settings their defaults.",
        ),
    ] = None,
    preset: Preset = None,
    overrides: Overrides = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="7,8,9", help="Default: the 3 after the study's.")
    ] = None,
    name: Name = None,
    address: Address = None,
    report: Report = True,
) -> None:
    """Retrain the best trials on fresh seeds, and score them on the test split."""
    changes = [text for text in baseline or [] if text.lower() != "defaults"]
    results = arcl_tune.confirm(
        study,
        top=top,
        baseline=to_pairs(changes, "--baseline") if baseline else None,
        from_defaults=len(changes) < len(baseline or []),
        preset=preset,
        overrides=to_pairs(overrides),
        seeds=seeds,
        name=name,
        address=address,
        report=report,
    )
    _conclude(results)


@app.command()
def evaluate(
    study: Study,
    attack: Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(ATTACKS)}.")],
    top: Annotated[
        int | None, typer.Option(metavar="N", help="Only the N best trials. Default: all.")
    ] = None,
    images: Annotated[
        int | None, typer.Option(metavar="N", help="Only N of the scored images. Default: all.")
    ] = None,
    overrides: MovedData = None,
    address: Address = None,
    report: Report = True,
) -> None:
    """Attack the trained runs of a study. The same command resumes."""
    from arcl_tune.cli import summary

    results = arcl_tune.evaluate(
        study,
        attack,
        top=top,
        images=images,
        overrides=to_pairs(overrides),
        address=address,
        report=report,
    )
    summary.print_evaluation(results)
    has_failed = any(attack.strip().lower() in row["attack_errors"] for row in results.rows)
    raise typer.Exit(1 if has_failed else 0)


@app.command()
def diagnose(
    study: Study,
    trials: Annotated[
        list[int] | None,
        typer.Option("--trial", metavar="N", help="Repeatable. Default: the best, and a baseline."),
    ] = None,
    seeds: Annotated[str | None, typer.Option(metavar="0,1", help="Default: all.")] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A study or run of the learner joint.")
    ] = None,
    overrides: MovedData = None,
    device: Device = None,
) -> None:
    """Add the papers' analyses of trained runs to the report."""
    page = arcl_tune.diagnose(
        study,
        trials=trials,
        seeds=seeds,
        reference=reference,
        overrides=to_pairs(overrides),
        device=device,
    )
    print(page)


@app.command()
def train(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="Take the preset and fixed settings here."),
    ] = None,
    preset: Preset = None,
    overrides: Overrides = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="Default: 0.")] = None,
    split: Split = None,
    device: Device = None,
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
        overrides=to_pairs(overrides),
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
def report(
    study: Study,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: STUDY/report.")] = None,
) -> None:
    """Write the answer, figures and tables of a study, finished or not."""
    print(arcl_tune.report(study, out=out))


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
    """Copy the shipped study files to DIR/search_spaces, and a Slurm script. Overwrites none."""
    for path, is_new in arcl_tune.init(directory).items():
        print(f"{'wrote' if is_new else 'kept '} {path}")


def _conclude(results: "arcl_tune.Results") -> None:
    from arcl_tune.cli import next_steps, summary

    summary.print_study(results)
    next_steps.print_next_steps(results)
    raise typer.Exit(0 if results.is_complete and results.best else 1)
