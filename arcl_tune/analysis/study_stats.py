"""`StudyStats`, from which the report's sections take their numbers."""

import contextlib
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version

from arcl_tune.analysis import ranking
from arcl_tune.analysis.comparisons import Contrast
from arcl_tune.analysis.effects import Effect, effects
from arcl_tune.analysis.estimates import Interval, has_all_images
from arcl_tune.analysis.knobs import Knob, knobs_of
from arcl_tune.analysis.scores import ERROR_RATE, Scores
from arcl_tune.analysis.sensitivity import SensitivityModel, fit_model
from arcl_tune.config.spec import StudySpec
from arcl_tune.errors import InputError
from arcl_tune.metrics import ATTACKS
from arcl_tune.study.store.folder import StudyFolder, studies_in
from arcl_tune.study.store.snapshot import Snapshot, Trial

# The figures have a panel for each of these, beside the objectives.
FAA_METRICS = ("clean_faa", "robust_faa")  # for each variant of a search, to keep its report quick
MAIN_METRICS = (*FAA_METRICS, "clean_forgetting", "robust_forgetting")
_KNOBS_SHARE = 0.9  # of a search's error rate; the rest is for telling its trials apart


@dataclass
class StudyStats:
    """A study's records with the statistics that its report needs, each computed once."""

    snapshot: Snapshot
    confirmations: list[Snapshot] = field(default_factory=list)
    search: Snapshot | None = None  # the study that this one confirms, as it stands now
    main_metrics: tuple[str, ...] = MAIN_METRICS

    def __post_init__(self) -> None:
        self._scores: dict[str, Scores] = {}
        self._models: dict[str, SensitivityModel | None] = {}
        self._effects: dict[str, dict[str, Effect]] = {}

    @classmethod
    def of(cls, folder: StudyFolder, snapshot: Snapshot) -> "StudyStats":
        """The statistics of a study, with its confirmations or its search from the same root."""
        confirmations, search = [], None
        for file in studies_in(folder.path.parent):
            with contextlib.suppress(InputError, OSError):  # a damaged neighbour is skipped
                neighbour = StudyFolder(file.parent)
                study = neighbour.read_study()
                if study.spec.confirms == snapshot.study.id:
                    confirmations.append(neighbour.snapshot())
                elif study.id == snapshot.study.spec.confirms:
                    search = neighbour.snapshot()
        return cls(snapshot, confirmations, search)

    @cached_property
    def digest(self) -> str:
        """A digest of the records that the statistics rest on, and of the release."""
        digest = hashlib.sha256(version("arcl-tune").encode())
        for snapshot in filter(None, (self.snapshot, self.search, *self.confirmations)):
            digest.update(snapshot.study.model_dump_json().encode())
            for trial in snapshot.trials + snapshot.dropped:
                for record in (trial.record, *trial.runs):
                    digest.update(record.model_dump_json().encode())
        return digest.hexdigest()[:12]

    @property
    def spec(self) -> StudySpec:
        return self.snapshot.study.spec

    @property
    def is_search(self) -> bool:
        return self.spec.kind == "search"

    @cached_property
    def variants(self) -> dict[str, "StudyStats"]:
        """Each variant of a search, as a search of its own. Other studies have none."""
        parts = self.snapshot.searches() if self.is_search else {}
        return {
            name: StudyStats(part, self.confirmations, main_metrics=FAA_METRICS)
            for name, part in parts.items()
            if name
        }

    @cached_property
    def knobs(self) -> list[Knob]:
        return knobs_of(self.spec)

    @cached_property
    def varied_knobs(self) -> list[Knob]:
        """The knobs that have several values among the finished trials."""
        return [knob for knob in self.knobs if len(knob.levels(self.finished)) > 1]

    @cached_property
    def trials(self) -> list[Trial]:
        """All trials: a search's as they were proposed, and a sweep's as in its file."""
        return ranking.in_file_order(self.snapshot)

    @cached_property
    def ranked(self) -> list[Trial]:
        """The trials that may win, best first."""
        return [trial for trial in self.finished if self.is_feasible(trial)]

    @cached_property
    def finished(self) -> list[Trial]:
        """The finished trials, best first, whether or not they meet the constraints."""
        return ranking.ranked(self.trials, self.spec.objectives)

    @cached_property
    def infeasible(self) -> list[Trial]:
        return ranking.infeasible(self.snapshot)

    def is_feasible(self, trial: Trial) -> bool:
        return trial.meets(self.spec.constraints)

    @cached_property
    def pruned(self) -> list[Trial]:
        """The pruned trials. If there are any, the finished ones understate every effect."""
        return [trial for trial in self.trials if trial.status == "pruned"]

    @property
    def scenario(self) -> str:
        """SPLIT/SCENARIO of the first objective."""
        return self.spec.objectives[0].rpartition("/")[0]

    @cached_property
    def metrics(self) -> list[str]:
        """The objectives, the main metrics and the constrained ones, if a trial has them."""
        main = (f"{self.scenario}/{name}" for name in self.main_metrics)
        names = [*self.spec.objectives, *main, *self.spec.constraints]
        return [name for name in dict.fromkeys(names) if self.scores(name).trials]

    @cached_property
    def strong_scores(self) -> list[str]:
        """The names of the scores under further attacks that some trial has on all images."""
        names = (f"{attack}_faa" for attack in (*ATTACKS, "worst"))
        return [
            name
            for name in names
            if any(has_all_images(trial, f"{self.scenario}/{name}") for trial in self.finished)
        ]

    def scores(self, metric: str) -> Scores:
        if metric not in self._scores:
            having = [trial for trial in self.trials if metric in trial.means]
            self._scores[metric] = Scores(metric, ranking.distinct(having))
        return self._scores[metric]

    def model(self, metric: str) -> SensitivityModel | None:
        """The fit to all finished trials. There is none across the variants of a search."""
        if self.variants:
            return None
        if metric not in self._models:
            self._models[metric] = fit_model(self.scores(metric), self.knobs)
        return self._models[metric]

    @property
    def knobs_error_rate(self) -> float:
        """The p-value below which a knob matters."""
        return _KNOBS_SHARE * ERROR_RATE / len(self.spec.objectives)

    def trials_error_rate(self, metric: str) -> float:
        """The error rate for comparing trials.

        Once a knob matters the trials are known to differ, so the knobs' share passes to them.
        """
        whole, found = ERROR_RATE / len(self.spec.objectives), self.effects(metric).values()
        if found and all(effect.p_value >= self.knobs_error_rate for effect in found):
            return whole - self.knobs_error_rate
        return whole

    def effects(self, metric: str) -> dict[str, Effect]:
        """The test of each searched knob; empty with one seed or too few trials."""
        if metric not in self._effects:
            model = self.model(metric) if self.is_search and len(self.spec.seeds) > 1 else None
            self._effects[metric] = effects(model, self.knobs_error_rate) if model else {}
        return self._effects[metric]

    def difference(
        self, contrast: Contrast, metric: str, error_rate: float | None = None
    ) -> Interval | None:
        """The interval of the gap between two trials. They differ if and only if it excludes 0."""
        if (by_seed := contrast.by_seed(metric)) is None:
            return None
        error_rate = error_rate or self.trials_error_rate(metric)
        return self.scores(metric).difference(by_seed, error_rate, contrast.resolution(metric))
