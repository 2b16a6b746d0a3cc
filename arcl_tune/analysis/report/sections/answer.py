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
            "that finished on every seed. The others are counted under Health."
        )
    if pruned := evidence.pruned:
        yield (
            f"{counted(len(pruned), 'trial')} fell behind on the first seeds and got no more. "
            "That hides the poor side of each knob, so the curves understate every effect. For "
            "sensitivity, search without stopping."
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
            "no other beats on all of them, holds "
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
            yield " ".join(_effects(evidence, metric))
    if len(spec.seeds) == 1:
        yield _ONE_SEED


def _confirmation(evidence: Evidence, best: Trial, metric: str) -> str:
    on_test, sentences = metric.replace("val/", "test/"), []
    for snapshot in evidence.confirmations:
        cells = {trial.record.variant: trial for trial in snapshot.trials}
        cell, baseline = cells.get(variant_name(best)), cells.get(BASELINE)
        is_fresh = not set(snapshot.study.spec.seeds) & set(evidence.spec.seeds)
        if cell and is_fresh and on_test in cell.means:
            ours, theirs = best.record.settings, cell.record.settings
            changed = {k: v for k, v in theirs.items() if ours.get(k, v) != v}
            sentences.append(
                "On fresh seeds and the test "
                f"split{f', with {format_point(changed)},' * bool(changed)} "
                f"it scores {score_text(cell, on_test)} ({snapshot.study.spec.name})."
            )
            if baseline and (gap := Contrast("", [(1, cell), (-1, baseline)]).estimate(on_test)):
                sentences.append(f"Less the baseline, that is {cell_text(gap, 1)}, paired at 95%.")
    if sentences:
        return " ".join([*sentences, "Quote the confirmed score, and not this study's own."])
    scores = counted(len(evidence.ranked + evidence.pruned), "validation score")
    return (
        f"As the best of {scores} it is optimistic, "
        "until 'arcl-tune confirm' has retrained it on fresh seeds."
    )


def _threshold(evidence: Evidence, metric: str, noun: str) -> str:
    seeds, count = len(evidence.spec.seeds), len(evidence.scores(metric).trials)
    return (
        f"With {counted(seeds, 'seed')} and {counted(count, noun)}, a gap stands out from noise if "
        f"it exceeds {evidence.least_real_gap(metric):.1f} points and the seeds agree on it."
    )


def _ties(evidence: Evidence, metric: str) -> str:
    tied, everyone = evidence.tied_with_best(metric), evidence.scores(metric).trials
    opening = _threshold(evidence, metric, "finished trial")
    if len(tied) == len(everyone):
        return f"{opening} No trial has such a gap, so none can be told from the best."
    if len(tied) == 1:
        return f"{opening} Every other finished trial is behind by that test."
    return (
        f"{opening} That leaves {counted(len(tied) - 1, 'trial')} that cannot be told from the "
        f"best. With it, they have {_spans(evidence, tied)}."
    )


def _spans(evidence: Evidence, trials: list[Trial]) -> str:
    def span(knob: Knob) -> str:
        levels, tried = knob.levels(trials), knob.levels(evidence.trials)
        if not knob.is_numeric or len(levels) <= 2:
            return f"{knob.key} {' or '.join(map(format_value, levels))}"
        is_whole = (levels[0], levels[-1]) == (tried[0], tried[-1])
        return (
            f"{knob.key} from {levels[0]:g} to {levels[-1]:g}" + " (all that was tried)" * is_whole
        )

    return listed([span(k) for k in evidence.knobs if k.levels(trials)], most=12, separator="; ")


def _effects(evidence: Evidence, metric: str) -> Iterator[str]:
    verdicts, model = evidence.effects(metric), evidence.model(metric)
    for key in sorted(filter(verdicts.get, verdicts), key=lambda key: model.p_value(key) or 0):
        fit, is_curve = model.fit(key), model.terms[key].is_curve
        if fit is None or (is_curve and model.fits_poorly):
            yield f"{key} matters."
            continue
        value = fit.values[int((model.scores.sign * fit.means).argmax())]
        place = f"near {value:.3g}" if is_curve else f"at {format_value(value)}"
        reach = fit.means.max() - fit.means.min()
        yield f"{key} matters: its fitted effect spans {reach:.1f} points, and is best {place}."
    diverged = [trial for trial in evidence.trials if trial.status == "diverged"]
    if inert := [key for key, verdict in verdicts.items() if verdict is False]:
        yield (
            f"No detectable effect{' among the trials that finished' * bool(diverged)}: "
            f"{listed(inert, most=12)}. An effect that is small against the noise would go unseen."
        )
    unconfirmed = [key for key in evidence.unconfirmed(metric) if verdicts[key] is None]
    if unconfirmed:
        yield (
            f"Undecided: {listed(unconfirmed, most=12)}. The scores of these seeds move, but by "
            "amounts that differ between them, so it takes more seeds to tell."
        )
    unjudged = listed(
        [key for key in verdicts if verdicts[key] is None and key not in unconfirmed], most=12
    )
    if model.fits_poorly:
        yield (
            "Smooth curves, one for each knob, fit these trials poorly, as at a cliff or where "
            "knobs interact. So trust the measured points"
            + (f"; nothing can be said of {unjudged}." if unjudged else ".")
        )
    elif unjudged:
        yield f"Too few trials finished to judge {unjudged}."
    if diverged:
        yield f"{counted(len(diverged), 'trial')} diverged, with {_spans(evidence, diverged)}."


def _limits(evidence: Evidence) -> Iterator[str]:
    metric = evidence.spec.objectives[0]
    for knob in evidence.knobs:
        edge = health.edge_of(knob, evidence.ranked[0])
        if knob.key == "buffer.size":
            yield "A larger buffer is a cost, so read its curve, and not only the winner's size."
        elif edge and evidence.is_search and evidence.effects(metric)[knob.key]:
            yield f"The best {knob.key} is at the {edge} end of its range; beyond it is unknown."
    if len(evidence.spec.seeds) == 2:
        yield "Two seeds can agree by chance; a third makes these claims much safer."
    findings = {kind for run in evidence.ranked[0].runs for kind, _ in health.run_findings(run)}
    if findings:
        quoted = [f"“{finding}”" for finding in sorted(findings)]
        yield f"The leading trial has findings under Health: {listed(quoted)}."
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
    scores, name = evidence.scores(metric), metric_name(metric)

    def names(trials: list[Trial]) -> str:
        """With the cells that share their runs."""
        shared = {trial.record.fingerprint for trial in trials}
        cells = (cell for cell in evidence.ranked if cell.record.fingerprint in shared)
        return listed([cell_name(spec, cell) for cell in cells], separator="; ")

    if spec.confirms:
        cells = [f"{cell_name(spec, t)} {score_text(t, metric)}" for t in scores.trials]
        yield (
            f"On fresh seeds and the test split, {name} is: {listed(cells, separator='; ')}. The "
            "winner was chosen beforehand, and choosing again by these would make them optimistic."
        )
    else:
        caveat = "As the best of several test scores it is optimistic."
        if spec.split == "val":
            caveat = _confirmation(evidence, scores.best, metric)
        yield (
            f"The best {name} on the {SPLIT_NAMES[spec.split]} split is "
            f"{score_text(scores.best, metric)}, for {names([scores.best])}."
            + f" {caveat}"
            * (len(scores.trials) > 1)
        )
    if len(spec.seeds) == 1:
        yield _ONE_SEED
    if (gap := evidence.least_real_gap(metric)) is None:
        return
    tied, verdicts = evidence.tied_with_best(metric)[1:], _against_baseline(evidence, metric, gap)
    opening = _threshold(evidence, metric, "distinct cell")
    if len(tied) == len(scores.trials) - 1 and not (verdicts["Better"] or verdicts["Worse"]):
        yield (
            f"{opening} By that test there is no detectable effect on {name}. That does not show "
            "the cells to be equal, and other metrics may differ."
        )
        return
    ties = f"These cannot be told from the best: {names(tied)}." if tied else "The rest are behind."
    yield f"{opening} {ties}"
    for verdict, labels in verdicts.items():
        if labels:
            yield f"{verdict}: {listed(labels, separator='; ')}."


def _against_baseline(evidence: Evidence, metric: str, gap: float) -> dict[str, list[str]]:
    verdicts: dict[str, list[str]] = {"Better": [], "Worse": [], "No detectable difference": []}
    for contrast in against_baseline(evidence.spec, evidence.trials):
        if found := contrast.estimate(metric):
            verdict = "No detectable difference"
            if abs(found.mean) > gap + 1e-9 and (found.low or 0) * (found.high or 0) > 0:
                verdict = "Better" if evidence.scores(metric).sign * found.mean > 0 else "Worse"
            verdicts[verdict].append(f"{contrast.label} ({found.mean:+z.1f})")
    return verdicts
