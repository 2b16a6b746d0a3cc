"""The commands that a user is likely to type after a search or a sweep."""

import shlex
from pathlib import Path

from arcl_tune.analysis.results import Results
from arcl_tune.api.confirm import WINNER_FILE


def print_next_steps(results: Results) -> None:
    inside = results.path.is_relative_to(Path.cwd())
    study = results.path.relative_to(Path.cwd()) if inside else results.path
    argument = f"./{study}" if str(study).startswith("-") else str(study)
    steps = {
        "look at the runs in MLflow": ["ui", argument],
        "print one row per run": ["export", argument, "--format", "csv"],
    }
    if results.best and results.snapshot.study.spec.kind == "search":
        steps["retrain the best trials on fresh seeds, and score them on the test split"] = [
            "confirm",
            argument,
        ]
    elif results.best:
        steps["check the robust accuracy"] = ["evaluate", argument, "--attack", "autoattack"]
    if results.snapshot.study.spec.confirms:
        steps["train the settings that the search chose"] = ["train", f"{argument}/{WINNER_FILE}"]
    if (results.path / "report" / "index.html").exists():
        print(f"\nReport: {study / 'report' / 'index.html'}")
    print("\nNext:")
    if not results.is_complete:
        print("  # run the same command again to retry the failed runs")
    for purpose, arguments in steps.items():
        print(f"  # {purpose}\n  {shlex.join(['arcl-tune', *arguments])}")
