"""The papers' form of a table of scores: blocks of comparable rows, grouped columns, and bold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from arcl_tune.analysis.attack_sets import attack_images, in_worst_faa
from arcl_tune.analysis.estimates import Spread, has_all_images, spread_of
from arcl_tune.analysis.leaders import Conditions, Leaders, by_conditions
from arcl_tune.analysis.metric_choice import on_own_split
from arcl_tune.analysis.report.blocks import Best, Table, TableRows
from arcl_tune.analysis.report.labels import capitalised, chosen_settings, metric_heading
from arcl_tune.analysis.report.worst_cases import attacks_text
from arcl_tune.analysis.words import SPLIT_NAMES, eps_text, percent
from arcl_tune.config.threats import NORM_LABELS, threat_of
from arcl_tune.study.store.snapshot import Trial

# These often follow from the others, so a title has them only if it needs them.
_IMPLIED = ("images", "threat.eval_step_size")


@dataclass(frozen=True)
class Blocks:
    """A table's trials, sorted into blocks that have the same conditions."""

    trials: list[Trial]
    titles: dict[int, str]  # by a block's first row; empty if there is only one block
    keys: frozenset[str]  # the settings that the titles give, so that the rows need not

    @classmethod
    def of(cls, trials: Sequence[Trial], may_be_single: bool = False) -> "Blocks":
        """Unless `may_be_single`, trials that would each have a block of their own get none."""
        groups = by_conditions(trials)
        if len(groups) < 2 or (len(groups) == len(trials) and not may_be_single):
            return cls(list(trials), {}, frozenset())
        phrases = [_phrases(conditions, members[0]) for conditions, members in groups.items()]

        def distinct(keys: Sequence[str]) -> int:
            return len({tuple(each[key] for key in keys) for each in phrases})

        keys: list[str] = []
        for key in phrases[0]:
            is_needed = distinct([*keys, key]) > distinct(keys)
            if is_needed or (key not in _IMPLIED and distinct([key]) > 1):
                keys.append(key)
        ordered: list[Trial] = []
        titles = {}
        for own, members in zip(phrases, groups.values(), strict=True):
            titles[len(ordered)] = capitalised(", ".join(filter(None, map(own.get, keys))))
            ordered += members
        return cls(ordered, titles, frozenset(keys))


def main_table(
    opening: str,
    blocks: Blocks,
    headings: Sequence[str],
    names: TableRows,
    metrics: Sequence[str],
    leaders: Leaders | None,
) -> Table:
    """The table `main`. Each row starts with its `names`, under the `headings`."""
    trials = blocks.trials
    columns = [(m, remark) for m in metrics for remark in _remarks(trials, m) or [""]]

    def cell(trial: Trial, metric: str, remark: str) -> Spread | None:
        own = on_own_split(trial, metric)
        has_it = own in trial.means and _remark(trial, own) == remark
        return score(trial, own, leaders) if has_it else None

    rows: TableRows = [
        [*own, *(cell(trial, *column) for column in columns)]
        for own, trial in zip(names, trials, strict=True)
    ]
    above = [metric_heading(on_own_split(trials[0], m), remark=remark) for m, remark in columns]
    sentences = [opening, *_measurement(trials, metrics), bold_caption(leaders, trials)]
    caption = " ".join(filter(None, sentences))
    return Table("main", caption, [*headings, *above], rows, titles=blocks.titles)


def score(trial: Trial, metric: str, leaders: Leaders | None) -> Spread:
    """A trial's score, which is bold if the trial is one of the metric's leaders."""
    found = spread_of(trial, metric)
    return Best(found.mean, found.sd) if leaders and leaders.include(trial, metric) else found


def score_on_all_images(trial: Trial, metric: str, leaders: Leaders | None) -> Spread | None:
    return score(trial, metric, leaders) if has_all_images(trial, metric) else None


def bold_caption(leaders: Leaders | None, trials: Sequence[Trial]) -> str:
    """What bold means in a table of these trials."""
    if leaders is None or len(leaders.contenders) < 2:
        return ""
    if all(len(rivals) == 1 for rivals in leaders.rivals.values()):
        return "Nothing is bold, because the rows differ in their data, threat or buffer."
    seeds = {len(trial.runs) for trial in leaders.contenders}
    if seeds == {1}:
        text = (
            "Bold marks the best score of each column. With one seed, nothing can be tested, so "
            "it may be the best by chance."
        )
    else:
        level = " or ".join(map(percent, sorted(leaders.confidences)))
        text = (
            "Bold marks the best mean of each column and those within seed noise of it "
            f"({level} intervals, corrected for all pairs)."
        )
        if 1 in seeds:
            text += " A score from one seed cannot be tested, so it is tied only with equal scores."
    if len(leaders.rivals) > 1:
        text += " Only rows with the same data, threat and buffer size compete."
    contenders = set(map(id, leaders.contenders))
    if any(trial.status == "finished" and id(trial) not in contenders for trial in trials):
        text += " Infeasible rows do not compete."
    return text


def _phrases(conditions: Conditions, trial: Trial) -> dict[str, str]:
    """What a block's title can say of each condition."""
    protocol = conditions.protocol

    def named(values: dict[str, object]) -> dict[str, str]:
        return {key: chosen_settings({key: value}, trial).printed for key, value in values.items()}

    buffer = named({"buffer.size": conditions.buffer_size, "buffer.poison": conditions.poison})
    if not conditions.buffer_size:
        buffer["buffer.size"] = "" if conditions.is_joint else "no buffer"
    return {
        "split": f"{SPLIT_NAMES[protocol.split]} split",
        **named({"data.name": protocol.data, "data.tasks": protocol.tasks}),
        **named({"data.class_order": protocol.class_order}),
        **named({"threat.norm": protocol.norm, "threat.eps": protocol.eps}),
        "joint": "all tasks at once" if conditions.is_joint else "",
        **buffer,
        **named({"threat.eval_step_size": protocol.eval_step_size}),
        "images": f"images with the digest {conditions.images[:8]}",
    }


def _remarks(trials: Sequence[Trial], metric: str) -> list[str]:
    """One for each column of a metric. Scores on other images or attacks never share a column."""
    named = ((trial, on_own_split(trial, metric)) for trial in trials)
    return list(dict.fromkeys(_remark(trial, own) for trial, own in named if own in trial.means))


def _remark(trial: Trial, metric: str) -> str:
    if metric.endswith("/worst_faa"):
        return f" over {attacks_text(in_worst_faa(trial))}"
    counts = () if has_all_images(trial, metric) else attack_images(trial, [metric]).values()
    return "".join(f" ({count} images)" for count in counts)


def _measurement(trials: Sequence[Trial], metrics: Sequence[str]) -> Iterator[str]:
    splits = " or ".join(dict.fromkeys(SPLIT_NAMES[trial.runs[0].split] for trial in trials))
    seeds = " or ".join(map(str, sorted({len(trial.runs) for trial in trials})))
    over = "from one seed" if seeds == "1" else f"as mean ± standard deviation over {seeds} seeds"
    yield f"Scores are in percent on the {splits} split, {over}."
    if any("_faa" in metric for metric in metrics):
        yield "FAA is the final average accuracy."
    if any(metric.endswith("/balanced_faa") for metric in metrics):
        yield "Balanced FAA is the geometric mean of clean and robust FAA."
    if not all("/clean_" in metric for metric in metrics):
        threats = dict.fromkeys(threat_of(trial.record.settings) for trial in trials)
        named = (f"{NORM_LABELS[norm]} PGD-20 with ε = {eps_text(eps)}" for norm, eps in threats)
        yield f"Robust scores are measured under {' or '.join(named)}."
