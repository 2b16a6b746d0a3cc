"""The scores that a table prints in bold: the best, and those that cannot be told from it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from arcl_tune.analysis.choices import feasibility
from arcl_tune.analysis.comparisons import Contrast
from arcl_tune.analysis.cross_study.entries import Entry
from arcl_tune.analysis.cross_study.gaps import Family
from arcl_tune.analysis.cross_study.pairs import Pair
from arcl_tune.analysis.cross_study.protocols import Protocol
from arcl_tune.analysis.estimates import ROUNDING, Interval
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.learners import LEARNERS, LearnerSettings
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Trial

Gap = Callable[[Trial, Trial, str], Interval | None]
"""The test of one trial's score in a metric minus another's."""


class Conditions(NamedTuple):
    """What a trial was given and scored on. Trials compete only under the same conditions."""

    protocol: Protocol
    images: str  # their digest
    is_joint: bool  # whether it had all tasks at once
    buffer_size: int
    poison: float

    @classmethod
    def of(cls, trial: Trial) -> "Conditions":
        protocol, settings = Protocol.of(trial), trial.record.settings
        is_sequential = LEARNERS.get(settings["learner.name"], LearnerSettings).is_sequential
        had_one_task = trial.status == "finished" and len(trial.runs[0].tasks) == 1
        return cls(
            protocol=protocol,
            images=protocol.data_digest or protocol.data,
            is_joint=had_one_task or not is_sequential,
            buffer_size=settings.get("buffer.size", 0),
            poison=settings.get("buffer.poison", 0.0),
        )


def by_conditions(trials: Iterable[Trial]) -> dict[Conditions, list[Trial]]:
    """The trials that compete with each other, in their order."""
    groups: dict[Conditions, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(Conditions.of(trial), []).append(trial)
    return groups


class Leaders:
    """For each metric, the best trial under each set of conditions, and those tied with it."""

    def __init__(self, contenders: Sequence[Trial], gap: Gap, confidences: Collection[float]):
        """`contenders` may be best. Of those with equal means, the first is the best."""
        self.contenders, self.confidences, self._gap = contenders, confidences, gap
        self.rivals = by_conditions(contenders)
        self._conditions = {id(t): each for each, trials in self.rivals.items() for t in trials}
        self._best: dict[object, Trial | None] = {}

    @classmethod
    def of_study(cls, stats: StudyStats) -> "Leaders":
        """By the test behind the study's answer. Other metrics get its first objective's level."""
        rates = {metric: stats.trials_error_rate(metric) for metric in stats.spec.objectives}

        def gap(trial: Trial, best: Trial, metric: str) -> Interval | None:
            rate = rates.get(metric, rates[stats.spec.objectives[0]])
            return stats.difference(Contrast.between("", trial, best), metric, rate)

        contenders = [t for t in stats.ranked if feasibility(stats.spec, t) is not False]
        return cls(contenders, gap, {1 - rate for rate in rates.values()})

    @classmethod
    def of_entries(cls, entries: Sequence[Entry], confidence: float) -> "Leaders":
        """By the test of a report on several studies."""
        finished = {id(entry.trial): entry for entry in entries if entry.is_finished}
        families: dict[Protocol, Family] = {}
        for entry in finished.values():
            families.setdefault(entry.protocol, Family([], 1 - confidence)).entries.append(entry)

        def gap(trial: Trial, best: Trial, metric: str) -> Interval | None:
            pair = Pair(finished[id(trial)], finished[id(best)])
            return families[pair.one.protocol].gap(pair, metric)

        feasible = (e for e in finished.values() if e.choice is None or e.choice.is_feasible)
        return cls([entry.trial for entry in feasible], gap, [confidence])

    def include(self, trial: Trial, metric: str) -> bool:
        """Whether the score is the best or tied with it. Without a test, only an equal one is."""
        if id(trial) not in self._conditions or metric not in trial.means:
            return False
        if (best := self._best_rival(trial, metric)) is None:
            return False
        if abs(trial.means[metric] - best.means[metric]) < ROUNDING:
            return True
        gap = self._gap(trial, best, metric)
        return gap is not None and gap.low is not None and gap.verdict(metric) != "worse"

    def _best_rival(self, trial: Trial, metric: str) -> Trial | None:
        """The best of the trials that were measured like this one; None if it is the only one."""
        conditions, basis = self._conditions[id(trial)], trial.runs[0].basis_of(metric)
        if (key := (conditions, metric, basis)) not in self._best:
            having = (each for each in self.rivals[conditions] if metric in each.means)
            alike = [each for each in having if each.runs[0].basis_of(metric) == basis]
            best = max(alike, key=lambda each: metric_of(metric).sign * each.means[metric])
            self._best[key] = best if len(alike) > 1 else None
        return self._best[key]
