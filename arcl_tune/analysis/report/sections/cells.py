"""A sweep's tables: the papers' own, differences from the baseline, and factorial effects."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from arcl_tune.analysis import comparisons
from arcl_tune.analysis.comparisons import Contrast, cell_name
from arcl_tune.analysis.costs import costs
from arcl_tune.analysis.evidence import Evidence
from arcl_tune.analysis.published import published_for
from arcl_tune.analysis.report.blocks import Cell, Plot, Section, Table
from arcl_tune.analysis.report.style import MEASURED, MUTED, WIDTH
from arcl_tune.analysis.report.words import SCENARIO_NAMES, metric_name, spread_of
from arcl_tune.config.metrics import ATTACKS

_MOST_DRAWN = 30
_MOST_EFFECTS = 500
_PAIRED = "Means of per-seed differences, in points, with 95% paired-t intervals."


def section(evidence: Evidence) -> Section:
    if evidence.is_search or not evidence.ranked:
        return Section("Cells")
    parts = (_results, _differences, _effects, _costs, _published)
    return Section("Cells", [block for part in parts for block in part(evidence)])


def _results(evidence: Evidence) -> Iterator[Table]:
    spec, trials = evidence.spec, evidence.trials
    attacks = [name for name in ATTACKS if any(name in t.runs[0].attacks for t in evidence.ranked)]
    strong = [f"{name}_faa" for name in [*attacks, "worst"] if attacks]
    names = [
        "balanced_faa",
        "clean_faa",
        "robust_faa",
        *strong,
        "clean_forgetting",
        "robust_forgetting",
        "clean_learning",
    ]
    for scenario, title in SCENARIO_NAMES.items():
        metrics = [f"{spec.split}/{scenario}/{name}" for name in names]
        rows: list[list[Cell]] = []
        for trial in trials:
            state = "" if trial.status == "finished" else f" ({trial.status})"
            done = trial.runs[0].attacks
            images = (
                ["/".join(dict.fromkeys(str(done[a].images) for a in attacks if a in done))]
                if attacks
                else []
            )
            rows.append(
                [cell_name(spec, trial) + state, *(spread_of(trial, m) for m in metrics), *images]
            )
        columns = [
            "cell",
            *(metric_name(m, scenario) for m in metrics),
            *["images attacked"] * bool(attacks),
        ]
        caption = (
            f"{title[0].upper()}{title[1:]}, in percent, as mean ± standard deviation over seeds. "
            "Robust means under PGD-20, and learning is the accuracy on each task right after "
            "training it."
        )
        if any(not done.is_on_every_image for t in trials for done in t.runs[0].attacks.values()):
            caption += " Robust FAA is on all images, so do not compare an attack on fewer with it."
        yield Table(f"results_{scenario}", caption, columns, rows)


def _contrast_tables(
    evidence: Evidence, name: str, caption: str, contrasts: list[Contrast]
) -> Iterator[Table]:
    names = dict.fromkeys(metric.rpartition("/")[2] for metric in _compared(evidence))
    for scenario in SCENARIO_NAMES:
        metrics = [f"{evidence.spec.split}/{scenario}/{each}" for each in names]
        rows = [[c.label, *(c.estimate(metric) for metric in metrics)] for c in contrasts]
        columns = ["comparison", *map(metric_name, metrics)]
        yield Table(f"{name}_{scenario}", caption, columns, rows, digits=1)


def _compared(evidence: Evidence) -> list[str]:
    strong = f"{evidence.scenario}/autoattack_faa"
    return evidence.metrics + [strong] * (len(evidence.scores(strong).trials) > 1)


def _differences(evidence: Evidence) -> Iterator[Table | Plot]:
    contrasts = comparisons.against_baseline(evidence.spec, evidence.trials)
    contrasts = [c for c in contrasts if c.estimate(evidence.metrics[0])]
    if not contrasts:
        return
    caption = (
        f"Against the baseline. {_PAIRED} Each holds on its own, so among many a few will miss by "
        "chance; the answer above allows for that."
    )
    if len(contrasts) <= _MOST_DRAWN:
        size = (WIDTH, 1.1 + 0.3 * len(contrasts))
        yield Plot("differences", caption, size, partial(_draw_differences, evidence, contrasts))
    yield from _contrast_tables(evidence, "differences", caption, contrasts)


def _draw_differences(evidence: Evidence, contrasts: list[Contrast], figure: Figure) -> None:
    metrics = _compared(evidence)
    row = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, metric in zip(row, metrics, strict=True):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, contrast in enumerate(contrasts):
            if found := contrast.estimate(metric):
                margin = 0 if found.high is None else found.high - found.mean
                axes.errorbar(found.mean, place, xerr=margin, fmt="o", color=MEASURED, markersize=4)
        axes.set(title=metric_name(metric, evidence.scenario).replace(" ", "\n"), xlabel="points")
    labels = [c.label if len(c.label) <= 60 else f"{c.label[:59]}…" for c in contrasts]
    row[0].set_yticks(range(len(contrasts)), labels, fontsize=8)
    row[0].set_ylim(len(contrasts) - 0.5, -0.5)


def _effects(evidence: Evidence) -> Iterator[Table | str]:
    cells, factors = comparisons.factorial(evidence.spec, evidence.trials)
    steps = sum(len(set(levels)) - 1 for levels in factors.values())
    if not cells or steps**2 > 2 * _MOST_EFFECTS:
        return
    if any(cell.status != "finished" for cell in cells):
        yield "Main effects and interactions need every cell of the factorial to have finished."
        return
    left_out = len(evidence.trials) - len(cells)
    caption = (
        "Main effects, each averaged over the other factors, and then interactions (×): how much "
        f"one effect grows with the other. {_PAIRED}"
        + f" {left_out} cells that do not read the whole grid are left out."
        * bool(left_out)
    )
    yield from _contrast_tables(
        evidence, "effects", caption, list(comparisons.factorial_effects(cells, factors))
    )


def _costs(evidence: Evidence) -> Iterator[Table]:
    found = costs(evidence.trials, evidence.spec.split)
    rows = [[cell_name(evidence.spec, c.defended), c.crd, c.fri, c.rrd] for c in found]
    caption = (
        "What the defense costs, averaged over class-IL and task-IL: the drop in clean FAA (CRD), "
        "the rise in clean forgetting (FRI), and the robustness gained less than joint training "
        f"gains (RRD). {_PAIRED}"
    )
    if rows:
        yield Table("costs", caption, ["cell", "CRD", "FRI", "RRD"], rows)


def _published(evidence: Evidence) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    for trial in evidence.trials:
        if trial.status == "finished" and (paper := published_for(trial)):
            for metric, value in paper.metrics.items():
                attacked = [
                    trial.runs[0].attacks[name] for name, _ in trial.runs[0].basis_of(metric)
                ]
                if (ours := spread_of(trial, metric)) and all(
                    a.is_on_every_image for a in attacked
                ):
                    rows.append(
                        [
                            cell_name(evidence.spec, trial),
                            metric_name(metric),
                            ours,
                            value,
                            paper.source,
                        ]
                    )
    caption = "The cells that have the published protocol in every setting, beside its figures."
    if rows:
        yield Table("published", caption, ["cell", "metric", "here", "published", "source"], rows)
