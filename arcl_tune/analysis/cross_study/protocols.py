"""The protocol of a trial: what its scores measure. Only trials of one protocol are compared."""

from dataclasses import dataclass, field

from arcl_tune.config.protocol import Split
from arcl_tune.config.section import NormName
from arcl_tune.config.stored import as_trained
from arcl_tune.config.threats import threat_of
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.snapshot import Trial


@dataclass(frozen=True)
class Protocol:
    """The images, the tasks and the attack with which a trial is scored."""

    split: Split
    data: str = field(compare=False)  # a name only, since the digest tells the images apart
    data_digest: str | None  # of the training images and the scored ones
    tasks: int | str
    class_order: str
    norm: NormName
    eps: float
    eval_step_size: float

    @classmethod
    def of(cls, trial: Trial) -> "Protocol":
        split = trial.runs[0].split
        settings = as_trained(trial.record.settings, split)
        return cls(
            split=split,
            data=settings["data.name"],
            data_digest=trial.record.digests.get(DATA),
            tasks=settings["data.tasks"],
            class_order=settings["data.class_order"],
            norm=threat_of(settings)[0],
            eps=settings["threat.eps"],
            eval_step_size=settings["threat.eval_step_size"],
        )
