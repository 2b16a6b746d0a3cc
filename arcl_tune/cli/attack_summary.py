"""What strong attacks made of a study's runs."""

from statistics import fmean

from rich.console import Console

from arcl_tune.analysis import ranking
from arcl_tune.analysis.results import Results
from arcl_tune.cli.tables import new_table, score_cell, settings_cell
from arcl_tune.metrics import ATTACKS, SCENARIOS

TRIALS_SHOWN = 20  # of a search; a sweep shows every cell
NOTES_SHOWN = 10


def print_attacks(console: Console, results: Results) -> None:
    snapshot, spec = results.snapshot, results.snapshot.study.spec
    is_sweep = spec.kind == "sweep"
    trials = ranking.in_file_order(snapshot) if is_sweep else results.ranked[:TRIALS_SHOWN]
    for attack in ATTACKS:
        done = [t for t in trials if f"{spec.split}/class_il/{attack}_faa" in t.means]
        if not done:
            continue
        table = new_table("trial")
        table.add_column("settings", overflow="fold")
        columns = [f"{s}\n{name}" for s in SCENARIOS for name in ("PGD-20", "attack", "worst")]
        for heading in ("images", *columns):
            table.add_column(heading, justify="right", overflow="fold")
        for trial in done:
            records = [run.attacks[attack] for run in trial.runs]
            cells = [
                str(trial.record.number),
                settings_cell(trial, spec.grid),
                str(records[0].images),
            ]
            for scenario in SCENARIOS:
                cells.append(f"{fmean(record.pgd_faa[scenario] for record in records):.1f}")
                cells.append(score_cell(trial, f"{spec.split}/{scenario}/{attack}_faa"))
                worst = trial.worst_under(attack, scenario)
                cells.append("" if worst is None else f"{worst:.1f}")
            table.add_row(*cells)
        console.print(
            f"\nFAA under {attack}, with PGD-20 and the worst on the same {spec.split} images"
        )
        console.print(table)
    signs, errors = [], []
    for owner, run in snapshot.distinct_runs:
        label = f"  trial {owner.number}, seed {run.seed}"
        signs += [f"{label}, {sign}" for done in run.attacks.values() for sign in done.warnings]
        errors += [f"{label}, {name}: {error}" for name, error in run.attack_errors.items()]
    masked = "Signs of masked gradients, so that robust_faa may be too high; report the worst case:"
    for title, lines in {masked: signs, "Attacks that failed:": errors}.items():
        if lines:
            more = [f"  and {len(lines) - NOTES_SHOWN} more"] * (len(lines) > NOTES_SHOWN)
            console.print("\n".join([f"\n{title}", *lines[:NOTES_SHOWN], *more]), soft_wrap=True)
