"""The figures of the diagnostics section."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis.report import style
from arcl_tune.analysis.report.blocks import Plot
from arcl_tune.analysis.report.labels import chosen_settings
from arcl_tune.analysis.report.lettering import legend_below, wrapped
from arcl_tune.study.store.diagnosis import Diagnosis
from arcl_tune.study.store.records import TrialRecord
from arcl_tune.study.store.snapshot import Trial

Series = tuple[Sequence[float], Sequence[float]]

_MOST_STAGES = 5
_SIGMA = "\N{GREEK SMALL LETTER SIGMA}"
_SIZE = (style.WIDTH, 2.0)
_BANDS = "Lines are means over seeds, and bands show the range of the seeds."
_HEAD_ROWS = {
    "all": "whole head",
    "past": "rows of past classes",
    "current": "rows of current classes",
    "future": "rows of future classes",
}
_HEAD_LINES: dict[tuple[str, str], dict[str, Any]] = {
    (source, inputs): {"color": colour, "linestyle": dashes, "linewidth": 1.1}
    for source, colour in (("stream", style.PALETTE[6]), ("memory", style.PALETTE[4]))
    for inputs, dashes in (("clean", ":"), ("adversarial", "-"))
}


@dataclass(frozen=True)
class Diagnosed:
    """A trial with the diagnosis of each of its seeds."""

    record: TrialRecord
    by_seed: dict[int, Diagnosis]

    @property
    def name(self) -> str:
        """A name that is short enough for a legend."""
        number, short = self.record.number, self.record.variant
        short = short or chosen_settings(self.record.params, Trial(self.record, [])).printed
        return f"{number}: {short}" if 0 < len(short) <= 28 else f"trial {number}"

    def findings(self, analysis: str) -> list[Any]:
        return [found for run in self.by_seed.values() if (found := getattr(run, analysis))]


def plots(trials: list[Diagnosed]) -> Iterator[Plot]:
    def having(analysis: str) -> list[Diagnosed]:
        return [trial for trial in trials if trial.findings(analysis)]

    if some := having("head_gradients"):
        caption = (
            "The L2 norm of the cross-entropy's gradient on the head, before each epoch. Where a "
            "solid line lies above the dotted one, adversarial images push the head harder than "
            "clean ones. A large stream gradient on the rows of past classes overwrites those "
            "rows. For every learner, the loss is taken over all outputs, as in ER. Lines are "
            "means over seeds."
        )
        size = (style.WIDTH, 0.6 + 1.1 * len(some))
        yield Plot("diagnostics_head_gradients", caption, size, partial(_head_gradients, some))
    if having("cosine"):
        caption = (
            "The mean cosine between the input gradients of the final model and of the joint "
            "model, on each task's scored images. At 1 the gradients point the same way. A lower "
            f"value means more biased gradients, which can mislead an attack. {_BANDS}"
        )
        yield Plot("diagnostics_cosine", caption, (style.COLUMN, 2.0), partial(_cosine, trials))
    if some := having("surfaces"):
        caption = (
            "The median class-IL margin on a plane through images of task 1, with the images at "
            "the centre. Blue points are classified correctly, and red, hatched ones wrongly. "
            "The black line is the decision boundary. Each title gives the share of correct "
            "points over all images, and a fall from task to task shows forgetting. Values are "
            "means over seeds. Each trial has its own colour scale."
        )
        if _any_in_l2(some):
            caption += " Distances are in each trial's norm. L∞ follows the gradient's sign."
        rows, across = _surface_layout(some)
        size = (style.inches(across * len(_stages(some)), 0)[0], 0.3 + 1.55 * rows)
        yield Plot("diagnostics_surfaces", caption, size, partial(_surfaces, some))
    if having("weight_noise"):
        caption = (
            "Loss and accuracy on training images of all tasks, when each weight θ gets Gaussian "
            f"noise of standard deviation {_SIGMA} × |θ|. The less a curve moves from its left "
            f"end, the flatter the minimum is. {_BANDS}"
        )
        yield Plot("diagnostics_weight_noise", caption, _SIZE, partial(_weight_noise, trials))
    if having("lipschitz"):
        caption = (
            "LiDER's Lipschitz estimate for each pair of consecutive feature maps of the final "
            "model. The estimate lies between 0 and 1, and training with LiDER lowers it. Crosses "
            f"mark the targets of the trials that train with LiDER. {_BANDS}"
        )
        yield Plot("diagnostics_lipschitz", caption, _SIZE, partial(_lipschitz, trials))


def _head_gradients(trials: list[Diagnosed], figure: Figure) -> None:
    grid = figure.subplots(len(trials), len(_HEAD_ROWS), sharex=True, sharey=True, squeeze=False)
    for trial, panels in zip(trials, grid, strict=True):
        found = trial.findings("head_gradients")
        for rows, axes in zip(_HEAD_ROWS, panels, strict=True):
            for (source, inputs), look in _HEAD_LINES.items():
                key = f"{source}/{inputs}/{rows}"
                norms = np.mean([[e.get(key, np.nan) for e in f.norms] for f in found], axis=0)
                if not np.isnan(norms).all():
                    marker = "." if len(norms) <= 10 else ""
                    axes.plot(found[0].tasks, norms, marker=marker, **look)
            if not axes.lines:
                axes.annotate("none", (0.5, 0.5), xycoords=axes, ha="center", color=style.MUTED)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panels[0].set_ylabel(wrapped(trial.name, 16))
    grid[0, 0].set_ylim(bottom=0)
    figure.supylabel("gradient's L2 norm")
    for top, bottom, title in zip(grid[0], grid[-1], _HEAD_ROWS.values(), strict=True):
        top.set_title(title)
        bottom.set_xlabel("tasks trained")
    legend_below(figure, {", ".join(k): Line2D([], [], **v) for k, v in _HEAD_LINES.items()})


def _cosine(trials: list[Diagnosed], figure: Figure) -> None:
    axes = figure.subplots()
    _curves(axes, trials, "cosine", lambda found: _numbered(found.by_task))
    axes.axhline(0, color=style.MUTED, linewidth=0.6)
    axes.set(xlabel="task", ylabel="cosine with the joint model", ylim=(None, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(figure, axes)


def _stages(trials: list[Diagnosed]) -> list[int]:
    """The tasks after which surfaces are drawn: the first, the last, and some evenly between."""
    every = sorted({s.after_task for t in trials for s in t.findings("surfaces")[0].stages})
    picks = np.linspace(0, len(every) - 1, min(len(every), _MOST_STAGES)).round()
    return [every[int(pick)] for pick in picks]


def _surface_layout(trials: list[Diagnosed]) -> tuple[int, int]:
    """The number of rows, and of trials in a row. Lone final models are drawn side by side."""
    across = min(3, len(trials)) if len(_stages(trials)) == 1 else 1
    return math.ceil(len(trials) / across), across


def _surfaces(trials: list[Diagnosed], figure: Figure) -> None:
    columns, (rows, across) = _stages(trials), _surface_layout(trials)
    grid = figure.subplots(rows, across * len(columns), squeeze=False).reshape(-1, len(columns))
    for axes in grid[len(trials) :].flat:
        axes.set_axis_off()
    for trial, panels in zip(trials, grid, strict=False):
        found = trial.findings("surfaces")
        stages = {s[0].after_task: s for s in zip(*(f.stages for f in found), strict=True)}
        margins = {t: np.mean([s.margins for s in seeds], axis=0).T for t, seeds in stages.items()}
        limit = max(np.abs(plane).max() for plane in margins.values())
        offsets, mesh = 255 * np.array(found[0].offsets), None
        for task, axes in zip(columns, panels, strict=True):
            if task not in stages:
                axes.set(xticks=[], yticks=[], frame_on=False)
                continue
            plane, correct = margins[task], np.mean([stage.correct for stage in stages[task]])
            axes.tick_params(labelleft=mesh is None)  # a trial's panels have the same axes
            mesh = axes.pcolormesh(
                offsets, offsets, plane, cmap="RdBu", vmin=-limit, vmax=limit, rasterized=True
            )
            if plane.min() < 0 < plane.max():
                axes.contour(offsets, offsets, plane, [0], colors="black", linewidths=1)
            if plane.min() < 0:
                axes.contourf(offsets, offsets, plane, [-limit, 0], colors="none", hatches=["////"])
            axes.plot(0, 0, "+", color="black", ms=6)
            axes.set_title(f"after task {task}:\n{correct:.0f}% correct")
        panels[0].set_ylabel(wrapped(trial.name, 16))
        if mesh:
            figure.colorbar(mesh, ax=panels, label="margin", aspect=12, pad=0.02)
    uphill = "the gradient" if _any_in_l2(trials) else "the gradient's sign"
    figure.supxlabel(f"along {uphill} (1/255)")
    figure.supylabel("along random signs\n(1/255)")


def _any_in_l2(trials: list[Diagnosed]) -> bool:
    return any(trial.findings("surfaces")[0].norm == "l2" for trial in trials)


def _weight_noise(trials: list[Diagnosed], figure: Figure) -> None:
    left, right = figure.subplots(1, 2)
    _curves(left, trials, "weight_noise", lambda found: (found.sigmas, found.loss))
    _curves(right, trials, "weight_noise", lambda found: (found.sigmas, found.accuracy))
    left.set(xlabel=f"weight noise {_SIGMA}", ylabel="cross-entropy")
    if left.dataLim.ymax > 10 * left.dataLim.ymin:  # a deep network's loss explodes
        style.log_axis(left, "y")
    right.set(xlabel=f"weight noise {_SIGMA}", ylabel="class-IL accuracy (%)", ylim=(0, 102))
    _legend(figure, left)


def _lipschitz(trials: list[Diagnosed], figure: Figure) -> None:
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    _curves(left, trials, "lipschitz", lambda found: _numbered(found.training_images))
    _curves(right, trials, "lipschitz", lambda found: _numbered(found.exemplars))
    for index, trial in enumerate(trials):
        if targets := [found.targets for found in trial.findings("lipschitz") if found.targets]:
            x, y = _numbered(np.mean(targets, axis=0).tolist())
            right.plot(_apart(x, index, len(trials)), y, "x", color=style.PALETTE[index], ms=6)
    layers = max(len(f.training_images) for trial in trials for f in trial.findings("lipschitz"))
    left.set(
        title="on training images", xlabel="layer", ylabel="Lipschitz estimate", ylim=(0, None)
    )
    right.set(title="on exemplars", xlabel="layer", xlim=(0.5, layers + 0.5))
    right.set_visible(bool(right.lines))
    left.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(figure, left)


def _numbered(values: Sequence[float] | None) -> Series:
    return range(1, len(values or ()) + 1), values or ()


def _apart(x: Sequence[float], index: int, count: int) -> Sequence[float]:
    """Shift a trial's single point sideways, so that it does not hide another trial's."""
    return x if len(x) > 1 else [x[0] + 0.08 * (index - (count - 1) / 2)]


def _curves(
    axes: Axes, trials: list[Diagnosed], analysis: str, curve: Callable[[Any], Series]
) -> None:
    """Draw each trial's mean and range over seeds, with the same look in every figure."""
    for index, trial in enumerate(trials):
        look, colour = style.look(index), style.PALETTE[index]
        if curves := [c for c in map(curve, trial.findings(analysis)) if c[1]]:
            x, y = _apart(curves[0][0], index, len(trials)), np.array([c[1] for c in curves])
            low, high = y.min(axis=0), y.max(axis=0)
            axes.plot(x, y.mean(axis=0), label=trial.name, **look)
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
            if len(x) == 1:  # a band needs two points
                axes.vlines(x, low, high, color=colour, alpha=0.3, linewidth=6)


def _legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    legend_below(figure, dict(zip(labels, handles, strict=True)))
