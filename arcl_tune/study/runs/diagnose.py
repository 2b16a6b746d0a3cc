"""Diagnose one trained run, and store each finding as it is made."""

import torch

from arcl_tune.core import hardware
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.errors import InputError
from arcl_tune.study.runs.analyses import Analyses, NotApplicable
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.runs.output import logged_output
from arcl_tune.study.store.diagnosis import DIAGNOSIS_FILE, Diagnosis, read_diagnosis
from arcl_tune.study.store.lease import ONE_RUN_AT_A_TIME
from arcl_tune.study.store.provenance import code_versions


class DiagnosisRunner:
    """Runs the analyses that a run's stored diagnosis still lacks."""

    def __init__(self, subject: StoredRun, reference: StoredRun | None) -> None:
        self.subject, self.reference = subject, reference
        stored = read_diagnosis(subject.folder, subject.trial, subject.run)
        fresh = Diagnosis(run_finished_at=subject.run.finished_at)
        self.record = record = (stored or fresh).model_copy(deep=True)
        if reference and record.reference != reference.identity:
            record.reference, record.cosine = reference.identity, None
            record.not_applicable.pop("cosine", None)

    @property
    def pending(self) -> list[str]:
        return [name for name in self.record.pending if name != "cosine" or self.reference]

    def execute(self, benchmark: Benchmark, device: torch.device) -> dict[str, str]:
        """Run the pending analyses, even if some fail, and return the errors by analysis."""
        subject, record, names = self.subject, self.record, self.pending
        environment = {"device": hardware.describe(device), **code_versions()}
        if environment not in record.environments:
            record.environments.append(environment)
        analyses = Analyses(subject, self.reference, benchmark, device)
        with ONE_RUN_AT_A_TIME, logged_output(subject.path, subject.run.settings, echo=True) as log:
            log.note(f"Diagnosing on {environment['device']}.")
            for name in names:
                record.errors.pop(name, None)
                try:
                    with hardware.true_float32():
                        setattr(record, name, getattr(analyses, name)())
                except NotApplicable as reason:
                    record.not_applicable[name] = str(reason)
                except InputError:
                    raise
                except Exception as error:
                    record.errors[name] = log.note_failure(f"The analysis {name}", error)
                subject.folder.write(subject.path / DIAGNOSIS_FILE, record)
        return {name: record.errors[name] for name in names if name in record.errors}
