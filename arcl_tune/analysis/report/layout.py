"""Arrange a report's sections: the answer's figure and table go up, and long lists are folded."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from arcl_tune.analysis.report.blocks import Block, Code, Folded, Plot, Table

ANSWER = "The answer"
_BEFORE_THE_FIGURE = 2  # blocks
_MOST_OPEN_ROWS = 30
# The title under which a table is folded, by the first pattern that its name matches.
_FOLDED = {
    "trials": "Every trial",
    "against_best*": "Each trial against the best",
    "results_*": "Every score, in a table for each scenario",
    "incremental_*": "AIA and BWT",
    "*_task_il": "The same in task-IL",
    "*_settings": "The settings that differ",
    "importance": "The figure in numbers",
    "tuning": "Each method's best score after each trial",
    "robustness": "Every score under these threats",
    "health": "Each finding, run by run",
    "provenance": "The data, software and hardware",
    "commands": "The command that trains each trial again",
}

Sections = dict[str, Iterable[Block | Folded]]
"""The blocks of each section, by title, in the order of the page. Empty ones are omitted."""
Page = dict[str, list[Block | Folded]]


def arranged(given: Sections, leading: Sequence[str]) -> Page:
    """The page. The first figure whose name matches a `leading` pattern joins the answer."""
    sections = {title: list(blocks) for title, blocks in given.items()}
    plots = [block for blocks in sections.values() for block in blocks if isinstance(block, Plot)]
    lead = next((p for pattern in leading for p in plots if fnmatchcase(p.name, pattern)), None)
    page = {
        title: answer_in_order(blocks, lead) if title == ANSWER else _folded(blocks, lead)
        for title, blocks in sections.items()
    }
    return {title: blocks for title, blocks in page.items() if blocks}


def unfolded(page: Page) -> Iterator[Block]:
    for block in itertools.chain(*page.values()):
        yield from block.blocks if isinstance(block, Folded) else [block]


def answer_in_order(answer: Sequence[Block | Folded], lead: Plot | None) -> list[Block | Folded]:
    """The first paragraphs, the figure, the main table, and the other paragraphs.

    An answer that opens with a table keeps its tables where they are.
    """
    opening = itertools.takewhile(lambda block: isinstance(block, str), answer[1:])
    at = min(_BEFORE_THE_FIGURE, 1 + len(list(opening)))
    at += any(isinstance(block, Code) for block in answer[at : at + 1])  # it ends its paragraph
    rest = answer[at:]
    if isinstance(answer[0], str):
        rest = sorted(rest, key=lambda block: not isinstance(block, Table))
    return [*answer[:at], *filter(None, [lead]), *rest]


def _folded(blocks: list[Block | Folded], lead: Plot | None) -> list[Block | Folded]:
    """A section without the answer's figure. Neighbours under the same title share a fold."""
    shown: list[Block | Folded] = []
    for title, group in itertools.groupby((b for b in blocks if b is not lead), _fold_title):
        own = list(group)
        shown += [Folded(title, [b for b in own if isinstance(b, Table)])] if title else own
    return shown


def _fold_title(block: Block | Folded) -> str | None:
    if not isinstance(block, Table):
        return None
    titles = (title for pattern, title in _FOLDED.items() if fnmatchcase(block.name, pattern))
    rows = len(block.rows)
    long = f"The table {block.name}, of {rows:,} rows" if rows > _MOST_OPEN_ROWS else None
    return next(titles, long)
