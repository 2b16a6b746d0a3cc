"""The answer, in sentences."""

from collections.abc import Iterator

from arcl_tune.analysis import health, ranking
from arcl_tune.analysis.comparisons import Contrast, against_baseline, cell_name
from arcl_tune.analysis.confirmation import BASELINE, variant_name
from arcl_tune.analysis.evidence import Evidence
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.report.blocks import Section
from arcl_tune.analysis.report.formats import cell_text
from arcl_tune.analysis.report.words import SPLIT_NAMES, counted, listed, metric_name, score_text
from arcl_tune.config.identity import DATA
from arcl_tune.config.keys import format_point, format_value
from arcl_tune.study.snapshot import Trial

_ONE_SEED = (
    "With one seed there is no estimate of noise, so no difference can be called real. "
    "Rerun the study with more --seeds."
)


def section(evidence: Evidence) -> Section:
    paragraphs = list(_state(evidence))
    if evidence.ranked:
        write = {"search": _search, "sweep": _sweep, "train": _single_run}[evidence.spec.kind]
        paragraphs += [*write(evidence), " ".join(_limits(evidence))]
    return Section("The answer", list(filter(None, paragraphs)))


def _state(evidence: Evidence) -> Iterator[str]:
    snapshot, ranked = evidence.snapshot, len(evidence.ranked)
    if not ranked:
        yield "No trial has finished on every seed, so there is nothing to conclude yet."
    elif ranked < snapshot.study.trial_count:
        state = "" if snapshot.is_complete else "The study is unfinished. "
        yield (
            f"{state}What follows rests on the {ranked} of {snapshot.study.trial_count} trials "
            "that "
            "finished on every seed. The others are counted under Health."
        )


def _single_run(evidence: Evidence) -> Iterator[str]:
    scores = [f"{metric_name(m)} {score_text(evidence.ranked[0], m)}" for m in evidence.metrics]
    yield f"One run, on the {SPLIT_NAMES[evidence.spec.split]} split: {listed(scores)}."


def _search(evidence: Evidence) -> Iterator[str]:
    spec = evidence.spec
    if len(spec.objectives) > 1:
        front = ranking.pareto_front(evidence.ranked, spec.objectives)
        yield (
            f"The search has {len(spec.objectives)} objectives. Its Pareto front, of trials that "
            "no "
            "other beats on all of them, holds "
            f"{listed([f'trial {t.record.number}' for t in front])}."
        )
    for metric in spec.objectives:
        best = evidence.scores(metric).best
        yield (
            f"The best {metric_name(metric)} is {score_text(best, metric)}, with "
            f"{format_point(best.record.params)} (trial {best.record.number}). "
            + _confirmation(evidence, best, metric)
        )
        if evidence.least_real_gap(metric) is not None:
            yield _ties(evidence, metric)
            yield _effects(evidence, metric)
    if len(spec.seeds) == 1:
        yield _ONE_SEED


def _confirmation(evidence: Evidence, best: Trial, metric: str) -> str:
    on_test, sentences = metric.replace("val/", "test/"), []
    for snapshot in evidence.confirmations:
        cells = {trial.record.variant: trial for trial in snapshot.trials}
        cell, baseline = cells.get(variant_name(best)), cells.get(BASELINE)
        if cell and on_test in cell.means:
            sentences.append(
                f"On fresh seeds and the test split of {cell.record.settings['data.name']} it "
                f"scores {score_text(cell, on_test)} ({snapshot.study.spec.name})."
            )
            if baseline and (gap := Contrast("", [(1, cell), (-1, baseline)]).estimate(on_test)):
                sentences.append(f"Less the baseline, that is {cell_text(gap, 1)}, paired at 95%.")
    if sentences:
        return " ".join([*sentences, "Quote the confirmed score, and not the search's own."])
    return (
        f"As the best of {counted(len(evidence.ranked), 'validation score')} it is optimistic, "
        "until "
        "'arcl-tune confirm' has retrained it on fresh seeds."
    )


def _ties(evidence: Evidence, metric: str) -> str:
    tied, everyone = evidence.tied_with_best(metric), evidence.scores(metric).trials
    opening = (
        f"With {counted(len(evidence.spec.seeds), 'seed')} and {counted(len(everyone), 'trial')}, "
        "a "
        f"gap must exceed {evidence.least_real_gap(metric):.1f} points to stand out from noise."
    )
    if len(tied) == len(everyone):
        return f"{opening} No trial is that far behind, so none can be told from the best."
    if len(tied) == 1:
        return f"{opening} Every other trial is further behind than that."
    spans = [_span(knob, tied, everyone) for knob in evidence.knobs if knob.levels(tied)]
    return (
        f"{opening} That leaves {len(tied)} trials, the best among them, that cannot be told "
        "apart. "
        f"They have {listed(spans, most=12, separator='; ')}."
    )


def _span(knob: Knob, tied: list[Trial], everyone: list[Trial]) -> str:
    levels, tried = knob.levels(tied), knob.levels(everyone)
    if knob.is_numeric and len(levels) > 2:
        whole = (levels[0], levels[-1]) == (tried[0], tried[-1])
        return (
            f"{knob.key} from {levels[0]:g} to {levels[-1]:g}" + " (the whole range tried)" * whole
        )
    return f"{knob.key} {' or '.join(map(format_value, levels))}"


def _effects(evidence: Evidence, metric: str) -> str:
    verdicts, model, sentences = evidence.effects(metric), evidence.model(metric), []
    for key in sorted(filter(verdicts.get, verdicts), key=lambda key: model.p_value(key) or 0):
        fit = model.fit(key)
        assert fit
        value = fit.values[int((model.scores.sign * fit.means).argmax())]
        place = f"near {value:.3g}" if model.terms[key].is_curve else f"at {format_value(value)}"
        reach = fit.means.max() - fit.means.min()
        sentences.append(
            f"{key} matters: its fitted effect spans {reach:.1f} points, and is best {place}."
        )
    if inert := [key for key, verdict in verdicts.items() if verdict is False]:
        sentences.append(
            f"No detectable effect: {listed(inert, most=12)}. An effect that is small against the "
            "noise, or that appears only together with another knob, would go unseen."
        )
    if unjudged := [key for key, verdict in verdicts.items() if verdict is None]:
        sentences.append(f"There are too few trials to judge {listed(unjudged, most=12)}.")
    return " ".join(sentences)


def _limits(evidence: Evidence) -> Iterator[str]:
    metric = evidence.spec.objectives[0]
    for knob in evidence.knobs:
        edge = health.edge_of(knob, evidence.ranked[0])
        if knob.key == "buffer.size":
            yield "A larger buffer is a cost, so read its curve, and not only the winner's size."
        elif edge and evidence.is_search and evidence.effects(metric)[knob.key]:
            yield f"The best {knob.key} is at the {edge} end of its range; beyond it is unknown."
    findings = {kind for run in evidence.ranked[0].runs for kind, _ in health.run_findings(run)}
    if findings:
        yield f"The leading trial has findings under Health: {listed(sorted(findings))}."
    data = {trial.record.settings["data.name"] for trial in evidence.ranked}
    if evidence.spec.preset == "quick" and data == {"digits"}:
        yield "This is a rehearsal on digits, and says nothing about other data."
    problems = {
        (
            t.record.settings["threat.eps"],
            t.record.settings["data.tasks"],
            t.record.digests.get(DATA),
        )
        for t in evidence.ranked
    }
    if len(problems) > 1:
        yield "The trials differ in data or ε, so a higher score may only mean an easier problem."


def _sweep(evidence: Evidence) -> Iterator[str]:
    spec, metric = evidence.spec, evidence.spec.objectives[0]
    scores, name, split = evidence.scores(metric), metric_name(metric), SPLIT_NAMES[spec.split]
    if spec.confirms:
        cells = [f"{cell_name(spec, t)} {score_text(t, metric)}" for t in scores.trials]
        yield (
            f"On fresh seeds and the test split, {name} is: {listed(cells, separator='; ')}. The "
            "search chose its winner beforehand; choosing again by these would make them "
            "optimistic."
        )
    else:
        yield (
            f"The highest {name} on the {split} split is {score_text(scores.best, metric)}, for "
            f"{cell_name(spec, scores.best)}."
            + f" As the best of {len(scores.trials)} cells it is optimistic."
            * (len(scores.trials) > 1)
        )
    if len(spec.seeds) == 1:
        yield _ONE_SEED
    if (gap := evidence.least_real_gap(metric)) is None:
        return
    tied = [cell_name(spec, trial) for trial in evidence.tied_with_best(metric)[1:]]
    ties = f"These cannot be told from the highest: {listed(tied, separator='; ')}."
    if len(tied) == len(scores.trials) - 1:
        ties = (
            f"No two cells are that far apart: no detectable effect on {name}. That does not show "
            "them to be equal, and other metrics may differ."
        )
    yield (
        f"With {counted(len(spec.seeds), 'seed')} and {counted(len(scores.trials), 'cell')}, a gap "
        "must "
        f"exceed {gap:.1f} points to stand out from noise. "
        f"{ties if tied else 'Every other cell is further behind.'}"
    )
    verdicts: dict[str, list[str]] = {"Better": [], "Worse": [], "No detectable difference": []}
    for contrast in against_baseline(spec, evidence.trials):
        if difference := contrast.estimate(metric):
            is_clear = abs(difference.mean) > gap + 1e-9
            verdict = (
                ("Better" if difference.mean > 0 else "Worse")
                if is_clear
                else "No detectable difference"
            )
            verdicts[verdict].append(f"{contrast.label} ({difference.mean:+z.1f})")
    for verdict, labels in verdicts.items():
        if labels and len(tied) < len(scores.trials) - 1:
            yield f"{verdict}, against the baseline: {listed(labels, separator='; ')}."
