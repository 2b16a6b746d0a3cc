"""The commands. Each imports what it needs when it runs, so that --help is instant."""

import sys
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

import arcl_tune
from arcl_tune.cli import options
from arcl_tune.cli.options import DEFAULT_ROOT, argument, option, to_pairs
from arcl_tune.metrics import ATTACKS

app = typer.Typer(
    help="Run hyperparameter studies for adversarially robust continual learning.",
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
def global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def search(
    file: options.File,
    preset: options.Preset = None,
    overrides: options.Overrides = None,
    trials: options.Trials = None,
    seeds: options.Seeds = None,
    name: options.Name = None,
    root: options.Root = DEFAULT_ROOT,
    cpus: options.Cpus = None,
    gpus: options.Gpus = None,
    address: options.Address = None,
    retrain: options.Retrain = False,
    keep_runs: options.KeepRuns = False,
    report: options.Report = True,
) -> None:
    """Search for the best settings.

    Optuna proposes trials from the file's space, and Ray Tune trains them. Run the same command
    again to resume.
    """
    results = arcl_tune.search(
        file,
        preset=preset,
        overrides=to_pairs(overrides),
        trials=trials,
        seeds=seeds,
        name=name,
        root=root,
        cpus=cpus,
        gpus=gpus,
        address=address,
        retrain=retrain,
        keep_runs=keep_runs,
        report=report,
    )
    _conclude(results)


@app.command()
def sweep(
    file: options.File,
    preset: options.Preset = None,
    overrides: options.Overrides = None,
    seeds: options.Seeds = None,
    split: options.SplitName = None,
    name: options.Name = None,
    root: options.Root = DEFAULT_ROOT,
    cpus: options.Cpus = None,
    gpus: options.Gpus = None,
    address: options.Address = None,
    retrain: options.Retrain = False,
    keep_runs: options.KeepRuns = False,
    report: options.Report = True,
) -> None:
    """Train and compare fixed choices of settings.

    Every variant of the file is trained at every grid point and on every seed. Run the same command
    again to resume.
    """
    results = arcl_tune.sweep(
        file,
        preset=preset,
        overrides=to_pairs(overrides),
        seeds=seeds,
        split=split,
        name=name,
        root=root,
        cpus=cpus,
        gpus=gpus,
        address=address,
        retrain=retrain,
        keep_runs=keep_runs,
        report=report,
    )
    _conclude(results)


@app.command()
def plan(
    file: options.File,
    preset: options.Preset = None,
    overrides: options.Overrides = None,
    trials: options.Trials = None,
    seeds: options.Seeds = None,
    split: options.SplitName = None,
    name: options.Name = None,
    root: options.Root = DEFAULT_ROOT,
    cpus: options.Cpus = None,
    gpus: options.Gpus = None,
    slots: Annotated[int | None, option("N", "Parallel runs. Default: all that fit here.")] = None,
) -> None:
    """Predict a study's time, memory and disk use.

    This checks the file and times a few real training steps.
    """
    predicted = arcl_tune.plan(
        file,
        preset=preset,
        overrides=to_pairs(overrides),
        trials=trials,
        seeds=seeds,
        split=split,
        name=name,
        root=root,
        cpus=cpus,
        gpus=gpus,
        slots=slots,
    )
    from arcl_tune.cli.plan_summary import print_plan

    print_plan(predicted, root)


@app.command()
def confirm(
    study: options.Study,
    top: Annotated[
        int | None, option("N", "Retrain the N best trials. Default: 3, or each variant's best.")
    ] = None,
    trials: Annotated[
        list[int] | None, option("N", "Retrain this trial instead. Repeatable.", "--trial")
    ] = None,
    baseline: Annotated[
        list[str] | None,
        option(
            "KEY=VALUE",
            "Also train a baseline: the best trial with this setting changed. Repeatable. "
            "The word 'defaults' resets the searched settings to their defaults.",
        ),
    ] = None,
    preset: options.Preset = None,
    overrides: options.Overrides = None,
    seeds: Annotated[str | None, option("7,8,9", "The fresh seeds. Default: the next 3.")] = None,
    name: options.Name = None,
    cpus: options.Cpus = None,
    gpus: options.Gpus = None,
    address: options.Address = None,
    retrain: options.Retrain = False,
    keep_runs: options.KeepRuns = False,
    report: options.Report = True,
) -> None:
    """Retrain the best trials, and test them.

    The trials are trained on fresh seeds and scored on the test split, in a new study.
    """
    changes = [text for text in baseline or [] if text.lower() != "defaults"]
    results = arcl_tune.confirm(
        study,
        top=top,
        trials=trials,
        baseline=to_pairs(changes, "--baseline") if baseline else None,
        from_defaults=len(changes) < len(baseline or []),
        preset=preset,
        overrides=to_pairs(overrides),
        seeds=seeds,
        name=name,
        cpus=cpus,
        gpus=gpus,
        address=address,
        retrain=retrain,
        keep_runs=keep_runs,
        report=report,
    )
    _conclude(results)


@app.command()
def evaluate(
    study: options.Study,
    attack: Annotated[
        str | None,
        option("NAME", f"The attack: {', '.join(ATTACKS)}. With the next three, pgd by default."),
    ] = None,
    eps: Annotated[
        str | None,
        option("E[,E...]", "Attack at these radii, such as 4/255,8/255. Default: each run's."),
    ] = None,
    norm: Annotated[
        str | None, option("linf|l2", "Attack in this norm. Default: each run's.")
    ] = None,
    steps: Annotated[int | None, option("N", "The steps of pgd or adaptive. Default: 20.")] = None,
    top: Annotated[int | None, option("N", "Attack only the N best trials. Default: all.")] = None,
    images: Annotated[int | None, option("N", "Attack only N images. Default: all.")] = None,
    overrides: options.MovedData = None,
    cpus: options.Cpus = None,
    gpus: options.Gpus = None,
    address: options.Address = None,
    report: options.Report = True,
) -> None:
    """Attack the trained runs of a study.

    Nothing is trained again. Run the same command again to resume.
    """
    results = arcl_tune.evaluate(
        study,
        attack,
        eps=eps,
        norm=norm,
        steps=steps,
        top=top,
        images=images,
        overrides=to_pairs(overrides),
        cpus=cpus,
        gpus=gpus,
        address=address,
        report=report,
    )
    from arcl_tune.api.attack_options import read_plan
    from arcl_tune.cli.summary import print_evaluation

    print_evaluation(results)
    snapshot = results.snapshot
    plan = read_plan(snapshot.study.spec.preset, attack, eps, norm, steps)
    has_failed = any(plan.attacks_on(run).keys() & run.attack_errors for _, run in snapshot.runs)
    raise typer.Exit(1 if has_failed else 0)


@app.command()
def diagnose(
    study: options.Study,
    trials: Annotated[
        list[int] | None,
        option("N", "Analyse this trial. Repeatable. Default: the best and a baseline.", "--trial"),
    ] = None,
    seeds: Annotated[str | None, option("0,1", "The seeds to analyse. Default: all.")] = None,
    reference: Annotated[
        Path | None, option("FOLDER", "A study or run of the learner 'joint' to compare with.")
    ] = None,
    overrides: options.MovedData = None,
    device: options.Device = None,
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
    file: Annotated[Path | None, argument("FILE", "A study file with fixed settings.")] = None,
    preset: options.Preset = None,
    overrides: options.Overrides = None,
    seed: Annotated[int | None, option("N", "The run's seed. Default: 0.", min=0)] = None,
    split: options.SplitName = None,
    device: options.Device = None,
    cpus: Annotated[int | None, option("N", "The number of CPU threads. Default: 1.")] = None,
    name: options.Name = None,
    root: options.Root = DEFAULT_ROOT,
    retrain: options.Retrain = False,
    keep_runs: options.KeepRuns = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run as JSON.")] = False,
) -> None:
    """Train one run in this process, without Ray.

    Run the same command again to resume.
    """
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # a plug-in may print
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
            retrain=retrain,
            keep_runs=keep_runs,
        )
    if as_json:
        from arcl_tune.analysis.rows import to_json

        sys.stdout.write(to_json(results.rows[0]))
    else:
        _print_study(results)
    raise typer.Exit(0 if results.best else 1)


@app.command()
def status(study: options.Study) -> None:
    """Show a study's progress and best trials.

    The exit status is 1 until the study is complete.
    """
    results = arcl_tune.status(study)
    _print_study(results)
    raise typer.Exit(0 if results.is_complete else 1)


@app.command()
def export(
    study: options.Study,
    format: Annotated[str, option("json|csv", "The output format.")] = "json",
) -> None:
    """Print one row per run, as JSON or CSV."""
    sys.stdout.write(arcl_tune.export(study, format))


@app.command()
def report(
    studies: Annotated[list[Path], argument("STUDY...", "The folder of one study, or of several.")],
    out: Annotated[Path | None, option("DIR", "Where to write. Default: STUDY/report.")] = None,
    metrics: Annotated[
        list[str] | None,
        option("NAME,...", "The main table's metrics, such as clean_faa,task_il/robust_faa."),
    ] = None,
) -> None:
    """Write a study's report, with figures and tables.

    The study need not be finished. Several studies are compared in one report, which needs --out.
    """
    print(arcl_tune.report(*studies, out=out, metrics=metrics or None))


@app.command()
def ui(
    study: Annotated[Path | None, argument("STUDY", "The study. Default: the latest.")] = None,
    root: options.Root = DEFAULT_ROOT,
    port: Annotated[
        int | None,
        option("N", "The port. Default: the first free one from 5000.", min=1, max=65535),
    ] = None,
) -> None:
    """Browse the runs in MLflow.

    This serves MLflow's web interface on this machine, and copies any missing runs meanwhile.
    """
    from arcl_tune.tracking.ui import open_interface

    open_interface(study, root, port, announce=lambda line: print(line, flush=True))


@app.command()
def init(directory: Annotated[Path, argument("DIR", "The folder to copy into.")] = Path()) -> None:
    """Copy the example study files and a Slurm script.

    The study files go to DIR/search_spaces. No existing file is overwritten.
    """
    for path, is_new in arcl_tune.init(directory).items():
        print(f"{'wrote' if is_new else 'kept '} {path}")


def _print_study(results: "arcl_tune.Results") -> None:
    from arcl_tune.cli.summary import print_study

    print_study(results)


def _conclude(results: "arcl_tune.Results") -> None:
    from arcl_tune.cli.summary import print_next_steps

    _print_study(results)
    print_next_steps(results)
    raise typer.Exit(0 if results.is_complete and results.ranked else 1)
