"""The trials that a study will have, as far as they can be known without training anything."""

from collections import Counter
from dataclasses import dataclass, field

from arcl_tune.study.search import halving
from arcl_tune.study.search.proposals import results_awaited
from arcl_tune.study.search.proposer import Proposer
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.setup.sharing import Donors
from arcl_tune.study.store.records import SETTLED, RunRecord, StudyRecord, TrialRecord
from arcl_tune.study.store.snapshot import Snapshot, Trial

_MOST_MISSES = 24  # after so many proposals in a row that no study has, none is looked for


@dataclass
class Forecast:
    """Fills a study's trials with the runs that it will take from other studies."""

    donors: Donors
    taken: dict[str, str] = field(default_factory=dict)  # by the key of the run: the other study

    @property
    def by_study(self) -> Counter[str]:
        return Counter(self.taken.values())

    def cells(self, stored: Snapshot) -> list[Trial]:
        """Every cell of a sweep, or the one trial of `train`."""
        study, spec = stored.study, stored.study.spec
        known = {spec.cell_key(t.record.variant, t.record.params) for t in stored.trials}
        new = [cell for cell in spec.cells() if spec.cell_key(*cell) not in known]
        blank = [_unstarted(study, study.new_trial(0, params, name)) for name, params in new]
        return self._filled(stored.trials + blank, spec.seeds)

    def search(self, stored: Snapshot, slots: int) -> list[Trial]:
        """A plain search's stored trials, and those that it proposes before it must train."""
        study, spec = stored.study, stored.study.spec
        trials: list[Trial] = []
        scores: list[TrialScores] = []
        proposer, misses = Proposer(spec), 0
        for number in range(study.trial_count):
            if number < len(stored.trials):
                trial = self._advanced(study, stored.trials[number], scores)
            else:
                known = results_awaited(spec, number, slots)
                if misses == _MOST_MISSES or any(t.status not in SETTLED for t in trials[:known]):
                    break
                proposal = proposer.propose(scores, known)
                record = study.new_trial(number, proposal.params)
                record.results_known = proposal.results_known
                trial = self._advanced(study, _unstarted(study, record), scores)
                misses = 0 if any(run.is_settled for run in trial.runs) else misses + 1
            trials.append(trial)
            scores.append(TrialScores.of(trial, spec))
        return trials

    def _advanced(self, study: StudyRecord, trial: Trial, earlier: list[TrialScores]) -> Trial:
        """The trial after every rung of halving that it can pass on the runs of other studies."""
        spec, looked_at = study.spec, None
        while (rung := halving.next_rung(spec, own := TrialScores.of(trial, spec))) != looked_at:
            if rung and halving.verdict(spec, own, earlier) == "prune":
                pruned = {"status": "pruned"}
                runs = [r if r.is_settled else r.model_copy(update=pruned) for r in trial.runs]
                return Trial(trial.record, runs)
            (trial,), looked_at = self._filled([trial], [spec.seeds[i] for i in rung]), rung
        return trial

    def _filled(self, trials: list[Trial], seeds: list[int]) -> list[Trial]:
        """The trials, with other studies' runs in place of their unsettled ones on these seeds."""
        found = self.donors.find_all(
            (trial.record, run.seed)
            for trial in trials
            for run in trial.runs
            if run.seed in seeds and not run.is_settled
        )
        self.taken |= {key: original.study_name for key, original in found.items()}
        runs = {key: original.run for key, original in found.items()}
        return [
            Trial(t.record, [runs.get(t.record.run_key(run.seed), run) for run in t.runs])
            for t in trials
        ]


def _unstarted(study: StudyRecord, trial: TrialRecord) -> Trial:
    split, seeds = study.spec.split, study.spec.seeds
    return Trial(trial, [RunRecord(seed=s, split=split, settings=trial.settings) for s in seeds])
