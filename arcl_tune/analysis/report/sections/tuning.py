"""Each method's best validation score against its number of trials.

`blocks` serves a search with variants and its confirmation, and is empty for any other study.
"""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis.report.blocks import Block, Plot, Table, TableRows
from arcl_tune.analysis.report.lettering import legend_below, wrapped
from arcl_tune.analysis.report.style import COLUMN, at_least_a_point, look
from arcl_tune.analysis.tuning import tunings_of
from arcl_tune.analysis.words import metric_name
from arcl_tune.config.confirmed import Tuning
from arcl_tune.study.store.snapshot import Snapshot

_MOST_MARKERS = 20


def blocks(snapshot: Snapshot) -> Iterator[Block]:
    tunings = tunings_of(snapshot)
    if all(each.winner is None for each in tunings.values()):
        return
    objective = metric_name(next(iter(tunings.values())).objective)
    best = f"Each method's best {objective} on the validation split, after each number of trials."
    caption = (
        f"{best} A line that still rises at its end suggests that the method is under-tuned, "
        "though a line can also rise by luck. These scores are optimistic. Only feasible trials "
        "that finished on every seed can raise a line."
    )
    if any("dropped" in each.trials for each in tunings.values()):
        caption += " Trials that the search has dropped are left out."
    yield Plot("tuning", caption, (COLUMN, 2.3), partial(_draw, tunings, objective))
    curves = itertools.zip_longest(*(each.best_so_far for each in tunings.values()))
    rows: TableRows = [[count, *scores] for count, scores in enumerate(curves, start=1)]
    yield Table("tuning", best, ["trials", *tunings], rows)


def _draw(tunings: Mapping[str, Tuning], objective: str, figure: Figure) -> None:
    axes, handles = figure.subplots(), {}
    for index, (name, tuning) in enumerate(tunings.items()):
        scores = np.array(tuning.best_so_far, float)
        label = name if tuning.winner is not None else f"{name} (no winner)"
        (handles[label],) = axes.step(
            np.arange(len(scores)) + 1,
            scores,
            where="post",
            markevery=1 + len(scores) // _MOST_MARKERS,
            **look(index),
        )
    most = max(len(each.best_so_far) for each in tunings.values())
    axes.set(xlabel="trials", ylabel=wrapped(f"best validation {objective} (%)", 26))
    axes.set_xlim(0.5, most + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    at_least_a_point(axes)
    legend_below(figure, handles)
