"""A section for each variant of a search, with the analysis that a search of its own would get."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace

from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.report.blocks import Folded
from arcl_tune.analysis.report.sections import answer, importance, knobs, pairs, trials, verdicts
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.keys import Values, format_point

_LONGEST_STEM = 40


def blocks(name: str, own: Values, stats: StudyStats, claims: Answer) -> Iterator[str | Folded]:
    """The section of the variant that has this name and sets the values `own`."""
    sets = f"sets {format_point(own)}" if own else "sets nothing of its own"
    searches = ", ".join(f"{key} in {values}" for key, values in stats.spec.space.items())
    yield f"This variant {sets}. It searches {searches or 'nothing, so it has one trial'}."
    yield from answer.of_variant(claims)
    details = [
        *knobs.blocks(stats),
        *verdicts.blocks(claims),
        *pairs.blocks(stats),
        *importance.blocks(stats, claims, stats.spec.objectives),
        *([trials.table(stats, claims)] if stats.trials else []),
    ]
    stem = file_stem(name)
    if named := [b if isinstance(b, str) else replace(b, name=f"{b.name}-{stem}") for b in details]:
        yield Folded(f"Figures and tables of {name}", named)


def file_stem(name: str) -> str:
    """A variant's name as a part of a file's name. It is safe and distinct on any file system."""
    stem = "_".join(re.findall(r"[a-z0-9]+", name.lower()))[:_LONGEST_STEM]
    return stem if stem == name else f"{stem}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
