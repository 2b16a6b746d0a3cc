"""A sweep's comparisons: against the baseline, as a factorial, and the costs of a defense."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.figure import Figure

from arcl_tune.analysis import comparisons
from arcl_tune.analysis.comparisons import Contrast
from arcl_tune.analysis.costs import costs
from arcl_tune.analysis.differences import differences
from arcl_tune.analysis.estimates import Interval, has_all_images
from arcl_tune.analysis.report.blocks import Block, Label, Plot, Table, settings_table
from arcl_tune.analysis.report.labels import cell_label, metric_heading
from arcl_tune.analysis.report.lettering import wrapped
from arcl_tune.analysis.report.style import MEASURED, MUTED, line_inches, line_panels
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SCENARIO_NAMES, percent

_MOST_DRAWN = 30
_MOST_EFFECTS = 500
_PAIRED = (
    "Values are means of per-seed differences, in points, with 95% paired-t intervals. These are "
    "not corrected for multiple comparisons, so a few of many will miss the truth by chance."
)


def blocks(stats: StudyStats) -> Iterator[Block]:
    if stats.ranked and not stats.is_search:
        for part in (_differences, _effects, _costs):
            yield from part(stats)


def _contrast_tables(
    stats: StudyStats,
    name: str,
    caption: str,
    contrasts: list[Contrast],
    interval: Callable[[Contrast, str], Interval | None],
) -> Iterator[Table]:
    names = dict.fromkeys(metric.rpartition("/")[2] for metric in _compared(stats))
    for scenario in SCENARIO_NAMES:
        metrics = [f"{stats.spec.split}/{scenario}/{each}" for each in names]
        rows = [[_label(stats, c), *(interval(c, m) for m in metrics)] for c in contrasts]
        columns = ["comparison", *(metric_heading(m, remark=_images(stats, m)) for m in metrics)]
        yield Table(f"{name}_{scenario}", caption, columns, rows)
    yield settings_table(name, ((_label(stats, c), c.differences) for c in contrasts))


def _label(stats: StudyStats, contrast: Contrast) -> str:
    """A contrast's name. That of two cells is printed with their names in the tables of scores."""
    if len(contrast.weights) > 2:
        return contrast.label
    sides = (cell_label(stats.spec, trial).printed for _, trial in contrast.weights)
    return Label(contrast.label, " vs ".join(sides))


def _compared(stats: StudyStats) -> list[str]:
    strong = f"{stats.scenario}/autoattack_faa"
    return [*stats.metrics, strong] if len(stats.scores(strong).trials) > 1 else stats.metrics


def _images(stats: StudyStats, metric: str) -> str:
    """A label's ending, such as ' (100 images)', for an attack that had only a part of them."""
    attacked = [t for t in stats.trials if metric in t.means and not has_all_images(t, metric)]
    counts = sorted({images for trial in attacked for _, images in trial.runs[0].basis_of(metric)})
    return f" ({' or '.join(map(str, counts))} images)" if counts else ""


def _differences(stats: StudyStats) -> Iterator[Table | Plot]:
    contrasts = comparisons.against_baseline(stats.spec, stats.trials)
    contrasts = [c for c in contrasts if c.by_seed(stats.metrics[0]) is not None]
    if not contrasts:
        return
    caption = (
        "Each cell minus the baseline, in points, as the mean of per-seed differences. Two cells "
        f"differ if the {percent(1 - stats.trials_error_rate(stats.metrics[0]))} interval excludes "
        "0. The intervals are corrected for comparing all pairs of cells, and are wider where the "
        "seeds disagree on the gap."
    )
    if len(contrasts) <= _MOST_DRAWN:
        size = line_inches(_line_labels(stats, contrasts), len(_compared(stats)))
        yield Plot("differences", caption, size, partial(_draw_differences, stats, contrasts))
    yield from _contrast_tables(stats, "differences", caption, contrasts, stats.difference)


def _line_labels(stats: StudyStats, contrasts: list[Contrast]) -> list[str]:
    """Each comparison's cell, and its baseline too if some cell has several."""
    pairs = [[cell_label(stats.spec, trial).printed for _, trial in c.weights] for c in contrasts]
    if len({cell for cell, _ in pairs}) == len(pairs):
        return [wrapped(cell, 36) for cell, _ in pairs]
    return [f"{wrapped(cell, 34)}\n{wrapped(f'vs {baseline}', 34)}" for cell, baseline in pairs]


def _draw_differences(stats: StudyStats, contrasts: list[Contrast], figure: Figure) -> None:
    baseline, *others = {cell_label(stats.spec, c.weights[1][1]).printed for c in contrasts}
    if others:
        baseline = f"the variant “{next(iter(stats.spec.variants))}” at the same point of the grid"
    quantity = wrapped(f"gap to {baseline}", 70)
    metrics = _compared(stats)
    row = line_panels(figure, _line_labels(stats, contrasts), metrics, f"{quantity} (points)")
    for axes, metric in zip(row, metrics, strict=True):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, contrast in enumerate(contrasts):
            if found := stats.difference(contrast, metric):
                axes.errorbar(found.mean, place, xerr=found.margin, fmt="o", color=MEASURED)
        axes.set_xlabel(_images(stats, metric).strip())


def _effects(stats: StudyStats) -> Iterator[Table | str]:
    cells, factors = comparisons.factorial(stats.spec, stats.trials)
    steps = sum(len(set(levels)) - 1 for levels in factors.values())
    if not cells or steps**2 > 2 * _MOST_EFFECTS:
        return
    if any(cell.status != "finished" for cell in cells):
        yield "Main effects and interactions will appear when every cell has finished."
        return
    caption = (
        "Main effects and interactions. A main effect is averaged over the other factors. An "
        f"interaction (×) shows how much one effect grows when the other is applied. {_PAIRED}"
    )
    if left_out := len(stats.trials) - len(cells):
        caption += f" Cells that do not read every key of the grid are left out ({left_out} here)."
    contrasts = list(comparisons.factorial_effects(cells, factors))
    yield from _contrast_tables(stats, "effects", caption, contrasts, Contrast.estimate)


def _costs(stats: StudyStats) -> Iterator[Table]:
    found, name = list(costs(stats.trials, stats.spec.split)), partial(cell_label, stats.spec)
    rows = [[name(c.defended), c.crd, c.fri, c.rrd] for c in found]
    caption = (
        "The costs of the defense, averaged over class-IL and task-IL. CRD is the drop in clean "
        "FAA, and FRI is the rise in clean forgetting. RRD is the robust FAA that joint training "
        f"gains from the defense, minus what this cell gains. {_PAIRED}"
    )
    if rows:
        yield Table("costs", caption, ["cell", "CRD", "FRI", "RRD"], rows)
        pairs = [(c.defended, other) for c in found for other in (c.undefended, c.joint) if other]
        settings = ((f"{name(a)} vs {name(b)}", differences([a], [b])) for a, b in pairs)
        yield settings_table("costs", settings)
