"""A study's records with the statistics that its report needs, each computed once."""

from dataclasses import dataclass, field
from functools import cached_property

from arcl_tune.analysis import ranking
from arcl_tune.analysis.effects import AdditiveModel
from arcl_tune.analysis.estimates import CONFIDENCE
from arcl_tune.analysis.knobs import Knob, knobs_of
from arcl_tune.analysis.scores import ERROR_RATE, Scores
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.snapshot import Snapshot, Trial

_ALWAYS_SHOWN = ("clean_faa", "robust_faa", "clean_forgetting", "robust_forgetting")


@dataclass
class Evidence:
    snapshot: Snapshot
    confirmations: list[Snapshot] = field(default_factory=list)
    _scores: dict[str, Scores] = field(default_factory=dict, init=False)
    _models: dict[str, AdditiveModel] = field(default_factory=dict, init=False)
    _gaps: dict[str, float | None] = field(default_factory=dict, init=False)

    @property
    def spec(self) -> StudySpec:
        return self.snapshot.study.spec

    @property
    def is_search(self) -> bool:
        return self.spec.kind == "search"

    @cached_property
    def knobs(self) -> list[Knob]:
        return knobs_of(self.spec)

    @cached_property
    def trials(self) -> list[Trial]:
        """All of them: a search's as they were proposed, and a sweep's as in its file."""
        return ranking.in_file_order(self.snapshot)

    @cached_property
    def ranked(self) -> list[Trial]:
        return ranking.ranked(self.trials, self.spec.objectives)

    @cached_property
    def pruned(self) -> list[Trial]:
        """With any, the ranked trials are the good side only, and understate every effect."""
        return [trial for trial in self.trials if trial.status == "pruned"]

    @property
    def scenario(self) -> str:
        """SPLIT/SCENARIO of the first objective."""
        return self.spec.objectives[0].rpartition("/")[0]

    @cached_property
    def metrics(self) -> list[str]:
        """The objectives and the four main metrics, where some trial has them."""
        names = self.spec.objectives + [f"{self.scenario}/{name}" for name in _ALWAYS_SHOWN]
        return [name for name in dict.fromkeys(names) if self.scores(name).trials]

    @property
    def error_rate(self) -> float:
        """Of one family of claims. For each objective a search makes two: on trials and knobs."""
        return ERROR_RATE / len(self.spec.objectives) / (2 if self.is_search else 1)

    def scores(self, metric: str) -> Scores:
        if metric not in self._scores:
            self._scores[metric] = Scores.of(self.trials, metric)
        return self._scores[metric]

    def model(self, metric: str) -> AdditiveModel:
        if metric not in self._models:
            self._models[metric] = AdditiveModel(self.scores(metric), self.knobs)
        return self._models[metric]

    def least_real_gap(self, metric: str) -> float | None:
        if metric not in self._gaps:
            self._gaps[metric] = self.scores(metric).least_real_gap(self.error_rate)
        return self._gaps[metric]

    def tied_with_best(self, metric: str) -> list[Trial]:
        """With one seed, nothing can be told apart."""
        if (gap := self.least_real_gap(metric)) is None:
            return self.scores(metric).trials
        # Two-sided, like the tables' intervals. On two seeds that would rule out hardly any trial.
        is_one_sided = self.is_search and len(self.spec.seeds) == 2
        confidence = CONFIDENCE if is_one_sided else (1 + CONFIDENCE) / 2
        return self.scores(metric).tied_with_best(gap, confidence)

    def effects(self, metric: str) -> dict[str, bool | None]:
        """By knob: whether its effect is detected, or None if that cannot be judged."""
        model = self.model(metric)
        verdicts = model.detected(self.error_rate)
        if len(verdicts) == 1 and len(self.tied_with_best(metric)) < len(model.scores.trials):
            verdicts = dict.fromkeys(verdicts, True)  # nothing else tells these trials apart
        elif model.fits_poorly or self.pruned:
            verdicts = {key: verdict or None for key, verdict in verdicts.items()}
        else:
            verdicts |= dict.fromkeys(self.unconfirmed(metric))
        return {knob.key: verdicts.get(knob.key) for knob in self.knobs}

    def unconfirmed(self, metric: str) -> list[str]:
        """Knobs with a clear effect on these seeds, of a size on which the seeds disagree."""
        model = self.model(metric)
        undetected = (key for key, found in model.detected(self.error_rate).items() if not found)
        return [key for key in undetected if model.moves_these_seeds(key, self.error_rate)]
