"""Write a study's report: the list of its sections."""

from collections.abc import Sequence
from pathlib import Path

from arcl_tune.analysis.answer import shared_answer
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.report.basis import BASIS, basis_of
from arcl_tune.analysis.report.blocks import Block
from arcl_tune.analysis.report.layout import ANSWER, Sections, arranged
from arcl_tune.analysis.report.sections import (
    answer,
    budgets,
    cells,
    contrasts,
    diagnostics,
    health,
    importance,
    knobs,
    main_table,
    methods,
    pairs,
    provenance,
    robustness,
    tasks,
    trials,
    tuning,
    variant_details,
    variants,
    verdicts,
)
from arcl_tune.analysis.report.writer import replace_files, report_files
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.store.folder import StudyFolder


def write_report(folder: StudyFolder, target: Path, metrics: Sequence[str] = ()) -> Path:
    """Write the page, its figures and tables, and answer.json to `target`. Returns the page."""
    stats = StudyStats.of(folder, folder.snapshot())
    claims, basis = shared_answer(stats), basis_of(folder, stats)
    sections = {ANSWER: answer_blocks(stats, claims, metrics), **_evidence(folder, stats, claims)}
    page = arranged(sections, _leading_figures(stats, claims))
    files = report_files("page.html", page, claims, study=stats.snapshot.study)
    is_own = target == folder.report and not metrics
    replace_files(target, files | ({BASIS: basis} if is_own else {}))
    return target / "index.html"


def answer_blocks(stats: StudyStats, claims: Answer, metrics: Sequence[str] = ()) -> list[Block]:
    """The answer's paragraphs and the study's main table."""
    paragraphs, main = answer.paragraphs(claims), main_table.blocks(stats, claims, metrics)
    return [*main, *paragraphs] if claims.methods else [*variants.blocks(stats), *paragraphs, *main]


def _leading_figures(stats: StudyStats, claims: Answer) -> list[str]:
    """The names of the figures that can show the answer, the most telling first."""
    names = []
    if stats.variants:
        names = ["tuning"]
    elif stats.is_search and not claims.other_objectives:
        by_span = sorted(claims.knobs, key=lambda key: -(claims.knobs[key].span or 0))
        by_span.sort(key=lambda key: claims.knobs[key].verdict != "matters")
        names = list(map(knobs.plot_name, by_span))
    elif not stats.is_search:
        names = ["differences"]
        match stats.varied_knobs:
            case [knob] if knob.is_numeric and None not in knob.values(stats.finished):
                names.insert(0, knobs.plot_name(knob.key))  # which shows every cell
    return [*names, "pareto", "task_by_task"]


def _evidence(folder: StudyFolder, stats: StudyStats, claims: Answer) -> Sections:
    """The blocks of each section after the answer, by title, in the order of the page."""
    findings = _of_variants if stats.variants else _of_methods if claims.methods else _of_one_study
    return {
        **findings(stats, claims),
        "Attacks on a part of the images": cells.partial_attacks(stats),
        "Accuracy against ε": robustness.blocks(stats, claims),
        "Task by task": tasks.blocks(stats),
        "Diagnostics": diagnostics.blocks(folder, stats.snapshot),
        "Health": health.blocks(stats),
        "Provenance": provenance.blocks(stats),
    }


def _of_one_study(stats: StudyStats, claims: Answer) -> Sections:
    return {
        "Scores": cells.blocks(stats),
        "Comparisons": contrasts.blocks(stats),
        "The effect of each setting": knobs.blocks(stats),
        "The tests behind the answer": verdicts.blocks(claims),
        "Pairs of settings": pairs.blocks(stats),
        "Importance": importance.blocks(stats, claims),
        "Trials" if stats.is_search else "Clean against robust": trials.blocks(stats, claims),
    }


def _of_variants(stats: StudyStats, claims: Answer) -> Sections:
    budget = " ".join(budgets.sentences(claims.tuning))
    sections: Sections = {
        "Tuning": [budget, *tuning.blocks(stats.snapshot)] if stats.finished else [],
        "Clean against robust": trials.front(stats),
    }
    for name, part in stats.variants.items():
        own, found = stats.spec.variants[name], claims.variants[name]
        sections[f"Variant: {name}"] = variant_details.blocks(name, own, part, found)
    return sections


def _of_methods(stats: StudyStats, claims: Answer) -> Sections:
    chosen, *differences = methods.blocks(stats, claims.methods)
    return {
        "Differences between the methods": differences,
        "Tuning": [chosen, *tuning.blocks(stats.snapshot)],
        "Scores": cells.blocks(stats),
        "Clean against robust": trials.front(stats),
    }
