"""The commands that a user is likely to type after a search."""

import shlex
from pathlib import Path

from arcl_tune.analysis.results import Results
from arcl_tune.config.keys import format_value


def print_after_search(results: Results) -> None:
    inside = results.path.is_relative_to(Path.cwd())
    study = results.path.relative_to(Path.cwd()) if inside else results.path
    argument = f"./{study}" if str(study).startswith("-") else str(study)
    steps = {
        "look at the runs in MLflow": ["ui", argument],
        "print one row per run": ["export", argument, "--format", "csv"],
    }
    if results.best:
        purpose = (
            f"train trial {results.best['trial']} on a fresh seed, and score it on the test split"
        )
        steps[purpose] = _retrain_best(results, study.parent)
    print("\nNext:")
    if not results.is_complete:
        print("  # run the same command again to retry the failed runs")
    for purpose, arguments in steps.items():
        print(f"  # {purpose}\n  {shlex.join(['arcl-tune', *arguments])}")


def _retrain_best(results: Results, root: Path) -> list[str]:
    spec = results.snapshot.study.spec
    best = results.ranked[0].record
    arguments = ["train", "--preset", spec.preset]
    for key, value in (spec.fixed | best.params).items():
        if key in best.settings:
            arguments += ["--set", f"{key}={format_value(value)}"]
    arguments += ["--split", "test", "--seed", str(max(spec.seeds) + 1)]
    return arguments + ([] if root == Path("studies") else [f"--root={root}"])
