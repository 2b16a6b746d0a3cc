"""A sweep's comparisons: against the baseline, as a factorial, and the costs of a defense."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from matplotlib.figure import Figure

from arcl_tune.analysis import comparisons
from arcl_tune.analysis.comparisons import Contrast, cell_name
from arcl_tune.analysis.costs import costs
from arcl_tune.analysis.differences import Differences, described, differences
from arcl_tune.analysis.estimates import Interval
from arcl_tune.analysis.report.blocks import PageSection, Plot, Table
from arcl_tune.analysis.report.style import MEASURED, MUTED, WIDTH
from arcl_tune.analysis.report.words import SCENARIO_NAMES, metric_name, percent
from arcl_tune.analysis.study_stats import StudyStats

_MOST_DRAWN = 30
_MOST_EFFECTS = 500
_PAIRED = (
    "Means of per-seed differences, in points, with 95% paired-t intervals. Each holds on its own, "
    "so among many a few will miss by chance."
)


def section(evidence: StudyStats) -> PageSection:
    parts = () if evidence.is_search or not evidence.ranked else (_differences, _effects, _costs)
    return PageSection("Comparisons", [block for part in parts for block in part(evidence)])


def _contrast_tables(
    evidence: StudyStats,
    name: str,
    caption: str,
    contrasts: list[Contrast],
    interval: Callable[[Contrast, str], Interval | None],
) -> Iterator[Table]:
    names = dict.fromkeys(metric.rpartition("/")[2] for metric in _compared(evidence))
    for scenario in SCENARIO_NAMES:
        metrics = [f"{evidence.spec.split}/{scenario}/{each}" for each in names]
        rows = [[c.label, *(interval(c, metric) for metric in metrics)] for c in contrasts]
        columns = ["comparison", *map(metric_name, metrics)]
        yield Table(f"{name}_{scenario}", caption, columns, rows, digits=1)
    yield settings_table(name, ((c.label, c.differences) for c in contrasts))


def settings_table(name: str, comparisons: Iterable[tuple[str, Differences]]) -> Table:
    caption = "Every setting in which the sides differ, whether it was set or is a default."
    rows = [[label, described(found)] for label, found in comparisons]
    return Table(f"{name}_settings", caption, ["comparison", "settings that differ"], rows)


def _compared(evidence: StudyStats) -> list[str]:
    strong = f"{evidence.scenario}/autoattack_faa"
    return evidence.metrics + [strong] * (len(evidence.scores(strong).trials) > 1)


def _differences(evidence: StudyStats) -> Iterator[Table | Plot]:
    contrasts = comparisons.against_baseline(evidence.spec, evidence.trials)
    contrasts = [c for c in contrasts if c.by_seed(evidence.metrics[0]) is not None]
    if not contrasts:
        return
    caption = (
        "Against the baseline, as means of per-seed differences, in points. Cells differ if their "
        f"{percent(1 - evidence.trials_error_rate(evidence.metrics[0]))} interval excludes 0. It "
        "allows for all pairs of cells, and is wider where the seeds disagree on the gap."
    )
    if len(contrasts) <= _MOST_DRAWN:
        size = (WIDTH, 1.1 + 0.3 * len(contrasts))
        yield Plot("differences", caption, size, partial(_draw_differences, evidence, contrasts))
    yield from _contrast_tables(evidence, "differences", caption, contrasts, evidence.difference)


def _draw_differences(evidence: StudyStats, contrasts: list[Contrast], figure: Figure) -> None:
    metrics = _compared(evidence)
    row = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, metric in zip(row, metrics, strict=True):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, contrast in enumerate(contrasts):
            if found := evidence.difference(contrast, metric):
                margin = 0 if found.high is None else found.high - found.mean
                axes.errorbar(found.mean, place, xerr=margin, fmt="o", color=MEASURED, markersize=4)
        axes.set(title=metric_name(metric, evidence.scenario).replace(" ", "\n"), xlabel="points")
    labels = [c.label if len(c.label) <= 60 else f"{c.label[:59]}…" for c in contrasts]
    row[0].set_yticks(range(len(contrasts)), labels, fontsize=8)
    row[0].set_ylim(len(contrasts) - 0.5, -0.5)


def _effects(evidence: StudyStats) -> Iterator[Table | str]:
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
    contrasts = list(comparisons.factorial_effects(cells, factors))
    yield from _contrast_tables(evidence, "effects", caption, contrasts, Contrast.estimate)


def _costs(evidence: StudyStats) -> Iterator[Table]:
    found, name = (
        list(costs(evidence.trials, evidence.spec.split)),
        partial(cell_name, evidence.spec),
    )
    rows = [[name(c.defended), c.crd, c.fri, c.rrd] for c in found]
    caption = (
        "What the defense costs, averaged over class-IL and task-IL: the drop in clean FAA (CRD), "
        "the rise in clean forgetting (FRI), and the robustness gained less than joint training "
        f"gains (RRD). {_PAIRED}"
    )
    if rows:
        yield Table("costs", caption, ["cell", "CRD", "FRI", "RRD"], rows)
        pairs = [(c.defended, other) for c in found for other in (c.undefended, c.joint) if other]
        yield settings_table(
            "costs", ((f"{name(a)} vs {name(b)}", differences([a], [b])) for a, b in pairs)
        )
