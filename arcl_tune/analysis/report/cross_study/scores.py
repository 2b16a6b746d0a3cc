"""The tables of scores that all the studies share."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from arcl_tune.analysis.attack_sets import others_in_worst_case
from arcl_tune.analysis.cross_study.claims import CrossStudyAnswer, RowClaim
from arcl_tune.analysis.cross_study.entries import Entry, Studies
from arcl_tune.analysis.estimates import has_all_images, on_all_images, spread
from arcl_tune.analysis.leaders import Conditions, Leaders
from arcl_tune.analysis.metric_choice import usual_metrics
from arcl_tune.analysis.report import worst_cases
from arcl_tune.analysis.report.blocks import Label, Table, TableRows, TableValue
from arcl_tune.analysis.report.cross_study.answer import without_a_row
from arcl_tune.analysis.report.labels import METHOD, cell_label, metric_heading, with_notes
from arcl_tune.analysis.report.paper_table import Blocks, main_table
from arcl_tune.analysis.report.sections import choices
from arcl_tune.analysis.report.sections.tasks import AIA_AND_BWT
from arcl_tune.analysis.study_stats import MAIN_METRICS
from arcl_tune.analysis.words import SCENARIO_NAMES, SPLIT_NAMES, metric_name
from arcl_tune.config.keys import format_point
from arcl_tune.metrics import ATTACKS, SHOWN_APART

MOST_ROWS = 24  # that can be taken in at a glance
PROTOCOL_COLUMNS = ("protocol", "split")
_NAME_COLUMNS = (*PROTOCOL_COLUMNS, "row", "study", "cell")


def main(
    answer: CrossStudyAnswer, studies: Studies, entries: list[Entry], metrics: Sequence[str] = ()
) -> Iterator[Table]:
    """The main table. `metrics` are the user's choice, each as SCENARIO/NAME."""
    if not (finished := [entry.trial for entry in entries if entry.is_finished]):
        return
    by_trial = {id(entry.trial): entry for entry in entries}
    found = Blocks.of([entry.trial for entry in entries], may_be_single=True)
    ordered = [by_trial[id(trial)] for trial in found.trials]
    names: TableRows = [
        [with_notes(name, _notes(answer.row(entry.number)))]
        for entry, name in zip(ordered, _labels(studies, ordered, found.keys), strict=True)
    ]
    opening = " ".join(text for study in answer.studies for text in without_a_row(study))
    metrics = metrics or usual_metrics(finished, (each.objective for each in answer.protocols))
    leaders = Leaders.of_entries(entries, answer.confidence)
    yield main_table(opening, found, [METHOD], names, metrics, leaders)


def _labels(studies: Studies, entries: list[Entry], without: Collection[str]) -> Iterator[Label]:
    """Each row's method, after its study's name if a comparable row has the same method."""
    names = [cell_label(studies[e.study].study.spec, e.trial, without).printed for e in entries]
    places = [(name, Conditions.of(e.trial)) for name, e in zip(names, entries, strict=True)]
    uses = Counter(places)
    for entry, name, place in zip(entries, names, places, strict=True):
        yield Label(entry.name, f"{entry.study}: {name}" if uses[place] > 1 else name)


def blocks(answer: CrossStudyAnswer, entries: list[Entry]) -> Iterator[Table]:
    ordered = sorted(entries, key=lambda entry: answer.row(entry.number).protocol)
    if len(ordered) > MOST_ROWS:
        numbers = {number for protocol in answer.protocols for number in protocol.leading_rows}
        if leading := [entry for entry in ordered if entry.number in numbers]:
            table = _results(answer, leading, "class_il")
            caption = "Each study's leading row. The best of several scores is optimistic."
            yield replace(table, name="leading_rows", caption=f"{caption} {table.caption}")
    if ordered:
        yield from (_results(answer, ordered, scenario) for scenario in SCENARIO_NAMES)
    if in_sequence := [entry for entry in ordered if len(entry.trial.runs[0].tasks) > 1]:
        yield from (_incremental(answer, in_sequence, scenario) for scenario in SCENARIO_NAMES)
    yield from _winners(answer)
    yield from _attacks(answer, ordered)


def protocol_cells(answer: CrossStudyAnswer, number: int) -> list[TableValue]:
    """What a line of a table has under `PROTOCOL_COLUMNS`."""
    return [number, SPLIT_NAMES[answer.protocols[number - 1].protocol.split]]


def _names(answer: CrossStudyAnswer, entry: Entry) -> list[TableValue]:
    protocol = protocol_cells(answer, answer.row(entry.number).protocol)
    return [*protocol, entry.number, entry.study, entry.cell]


def _metric(entry: Entry, scenario: str, name: str) -> str:
    return f"{entry.protocol.split}/{scenario}/{name}"


def _results(answer: CrossStudyAnswer, entries: list[Entry], scenario: str) -> Table:
    attacks = [
        name
        for name in (f"{attack}_faa" for attack in ATTACKS)
        if any(has_all_images(e.trial, _metric(e, scenario, name)) for e in entries)
    ]
    names = ["balanced_faa", *MAIN_METRICS[:2], *attacks, *MAIN_METRICS[2:]]
    return _scores("results", answer, entries, scenario, names)


def _incremental(answer: CrossStudyAnswer, entries: list[Entry], scenario: str) -> Table:
    table = _scores("incremental", answer, entries, scenario, list(SHOWN_APART))
    return replace(table, caption=f"{table.caption} {AIA_AND_BWT}")


def _scores(
    stem: str, answer: CrossStudyAnswer, entries: list[Entry], scenario: str, names: list[str]
) -> Table:
    rows: TableRows = [
        [
            *_names(answer, entry),
            len(entry.seeds),
            *(on_all_images(entry.trial, _metric(entry, scenario, name)) for name in names),
            _note(answer.row(entry.number)),
        ]
        for entry in entries
    ]
    labels = (metric_heading(_metric(entries[0], scenario, name), scenario) for name in names)
    caption = (
        f"The {SCENARIO_NAMES[scenario]} scores on all images, in percent, as mean ± standard "
        "deviation over seeds. Robust scores are measured under PGD-20."
    )
    if len(answer.protocols) > 1:
        caption += " Scores of different protocols measure different things; do not compare them."
    caption = " ".join([caption, *(text for s in answer.studies for text in without_a_row(s))])
    columns = [*_NAME_COLUMNS, "seeds", *labels, "note"]
    return Table(f"{stem}_{scenario}", caption, columns, rows)


def _note(row: RowClaim) -> str:
    shared = [f"shares runs with row {row.shares_runs_with}"] if row.shares_runs_with else []
    return "; ".join(_notes(row) + shared)


def _notes(row: RowClaim) -> list[str]:
    notes = []
    if row.status != "finished":
        notes.append(str(row.status))
    notes += choices.notes(row.choice)
    if row.choice and row.choice.changed_settings:
        notes.append(f"tuned with another {', '.join(row.choice.changed_settings)}")
    if row.is_optimistic:
        notes.append(f"optimistic (best of {row.best_of:,})")
    return notes


def _winners(answer: CrossStudyAnswer) -> Iterator[Table]:
    rows: TableRows = [
        [row.row, row.study, row.cell, row.trial, row.best_of, format_point(row.params)]
        for row in answer.rows
        if row.best_of
    ]
    if rows:
        caption = "Each search's winner, and the number of finished trials that it was chosen from."
        columns = ["row", "study", "cell", "trial", "finished trials", "settings"]
        yield Table("winners", caption, columns, rows)


def _attacks(answer: CrossStudyAnswer, entries: list[Entry]) -> Iterator[Table]:
    rows: TableRows = []
    others = []
    for entry in entries:
        claim, runs = answer.row(entry.number), entry.trial.runs
        for attack, images in claim.attack_images.items():
            for scenario in SCENARIO_NAMES:
                if (metric := _metric(entry, scenario, f"{attack}_faa")) in claim.scores:
                    name = metric_name(metric).removesuffix(" FAA")
                    pgd = spread(run.attacks[attack].pgd_faa[scenario] for run in runs)
                    scores = pgd, claim.scores[metric], entry.trial.worst_under(attack, scenario)
                    rows.append([*_names(answer, entry), name, images, *scores])
                    others.append(others_in_worst_case(entry.trial, attack))
    caption = (
        "FAA under further attacks, in percent. The scores in a line were measured on the same "
        "images. Compare two lines only if they have the same protocol and number of images."
    )
    if rows:
        columns = [*_NAME_COLUMNS, "attack", "images"]
        table = Table("attacks", caption, [*columns, "PGD-20", "this attack", "worst case"], rows)
        yield worst_cases.with_other_attacks(table, others)
