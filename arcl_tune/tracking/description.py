"""What an experiment's description says: the report's answer, and how to read the table."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from arcl_tune.analysis.words import SPLIT_NAMES, metric_name, with_values
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.tracking.notes import as_code, as_text

if TYPE_CHECKING:
    from arcl_tune.analysis.claims import Answer

NO_ANSWER = (
    "The answer is not here yet. It is added with the study's report, or by 'arcl-tune ui' once "
    "the study has stopped. 'arcl-tune status' gives the answer so far."
)
_TOO_LONG = "The answer is too long for this place. It is at the top of the study's report."
_MOST_CHARACTERS = 12_000  # MLflow allows 20,000, and the user needs room too


def answer_source(folder: StudyFolder) -> tuple[str, Callable[[], str]]:
    """A digest of all that the answer rests on, and the slow function that gives its Markdown."""
    from arcl_tune.analysis.answer import shared_answer
    from arcl_tune.analysis.report.blocks import Code
    from arcl_tune.analysis.report.sections import answer
    from arcl_tune.analysis.study_stats import StudyStats

    stats = StudyStats.of(folder, folder.snapshot())

    def markdown() -> str:
        claims = shared_answer(stats)
        found = [*_variants_winners(claims), *answer.paragraphs(claims)]
        text = "\n\n".join(as_code(p) if isinstance(p, Code) else as_text(p) for p in found)
        # Never a part of it, since the caveats come last.
        return text if len(text) <= _MOST_CHARACTERS else _TOO_LONG

    return stats.digest, markdown


def _variants_winners(claims: "Answer") -> Iterator[str]:
    """What the report shows in a table, above its answer."""
    from arcl_tune.analysis.report.blocks import cell_text

    for name, each in claims.variants.items():
        if best := each.best:
            score = f"{metric_name(each.objective)} is {cell_text(best.score, 1)}"
            yield f"In {name}, trial {best.trial} is best{with_values(best.params)}. Its {score}."


def of_models(uris: Mapping[str, str]) -> str:
    """Further paragraphs, which say how to open each logged model."""
    return "".join(
        f'\n\nTo open the model named {as_text(name)}: `mlflow.pytorch.load_model("{uri}")`'
        for name, uri in uris.items()
    )


def about_the_table(spec: StudySpec, link: str) -> str:
    """Markdown that links to the saved view, and says how it is sorted."""
    table = f"[The table of trials]({link})"
    if spec.confirms:
        return f"{table} keeps the order of the search's choice, since test scores rank nothing."
    objective = f"{metric_name(spec.objectives[0])} on the {SPLIT_NAMES[spec.split]} split"
    return f"{table} is sorted by the mean {objective}. Trials that cannot win come last."


def of_train(link: str) -> str:
    """The description of the experiment that the runs of `train` share."""
    return (
        f"[The table of runs]({link}) has each run of 'arcl-tune train', the newest first. They "
        "may differ in data, threat and code, so they are not ranked."
    )
