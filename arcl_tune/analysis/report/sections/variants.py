"""The variants of a search side by side: a row and a short paragraph for each."""

from collections.abc import Iterator

from arcl_tune.analysis.claims import Answer, KnobVerdict
from arcl_tune.analysis.estimates import spread_of
from arcl_tune.analysis.report.blocks import Table, TableRows
from arcl_tune.analysis.report.labels import chosen_settings, metric_heading
from arcl_tune.analysis.report.sections import constraints
from arcl_tune.analysis.study_stats import FAA_METRICS, StudyStats
from arcl_tune.analysis.variants import variant_rows
from arcl_tune.analysis.words import listed, metric_name

_VERDICTS: dict[KnobVerdict, str] = {
    "matters": "The score depends on {}.",
    "no detectable effect": "No effect of {} was detected.",
}


def blocks(stats: StudyStats) -> Iterator[Table]:
    if not (stats.variants and stats.finished):
        return
    spec, rows = stats.spec, TableRows()
    both = (f"{stats.scenario}/{name}" for name in FAA_METRICS)
    metrics = list(dict.fromkeys([*spec.objectives, *both, *spec.constraints]))
    for row in variant_rows(stats.snapshot):
        number = row.best.record.number if row.best else None
        scores = (spread_of(row.best, metric) if row.best else None for metric in metrics)
        params = row.best.record.params if row.best else {}
        settings = chosen_settings(params, row.best) or row.settings
        rows.append([row.name, number, settings, row.trials, *scores])
    names = (metric_heading(metric, stats.scenario) for metric in metrics)
    caption = (
        f"The best trial of each variant, by {metric_name(spec.objectives[0])}. These are "
        "validation scores in percent, as mean ± standard deviation over seeds."
    )
    columns = ["variant", "best trial", "chosen settings", "finished trials", *names]
    yield Table("variants", caption, columns, rows)


def paragraphs(answer: Answer) -> Iterator[str]:
    if chosen := [each for each in answer.variants.values() if each.best]:
        text = (
            "Each variant was tuned apart. Its validation score is optimistic, because it is the "
            "best of its trials, so do not compare the variants by these scores."
        )
        studies = [{found.study for found in each.confirmations} for each in chosen]
        if confirming := sorted(set.intersection(*studies)):
            yield f"{text} For the comparison on fresh seeds, see the study {listed(confirming)}."
        else:
            yield (
                f"{text} 'arcl-tune confirm' gives the comparison: it retrains each variant's best "
                "trial on fresh seeds, and scores it on the test split."
            )
    for name, each in answer.variants.items():
        if (answer.best or answer.infeasible) and (text := " ".join(filter(None, _brief(each)))):
            yield f"{name}: {text}"
    verdicts = {claim.verdict for each in answer.variants.values() for claim in each.knobs.values()}
    if "undecided" in verdicts and len(answer.seeds) > 1 and (answer.best or answer.infeasible):
        which = "the searched settings" if len(verdicts) == 1 else "the other searched settings"
        yield f"The effects of {which} are undecided. The report says why, for each variant."


def _brief(answer: Answer) -> Iterator[str]:
    """What a variant's row does not show, in a few sentences."""
    if answer.best:
        if close := [metric_name(c.metric) for c in answer.best.constraints if c.is_close]:
            yield f"Its best trial meets the bound on {listed(close)} by less than seed noise."
    elif answer.infeasible:
        yield f"No trial meets the constraints. {constraints.nearest(answer)}"
    else:
        yield "No trial has finished on every seed."
        return
    for found in answer.confirmations:
        yield from constraints.doubts(found)
    if len(answer.seeds) > 1:
        for verdict, sentence in _VERDICTS.items():
            if keys := [key for key, claim in answer.knobs.items() if claim.verdict == verdict]:
                yield sentence.format(listed(keys))
    if len(answer.pareto_front) > 1:
        yield f"Its Pareto front holds trials {listed(list(map(str, answer.pareto_front)), 12)}."
