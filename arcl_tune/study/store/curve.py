"""What a run's record keeps of each epoch."""

from collections.abc import Mapping

from pydantic import BaseModel

TIME, SPEED, MEMORY = "milliseconds", "images_per_second", "peak_memory_mib"
_FORMATS = {TIME: ".0f", SPEED: ".4g", MEMORY: ".0f"}  # these differ when an epoch is repeated
_GAP = "-"


class Curve(BaseModel):
    """A run's numbers for each epoch, counted through all of its tasks.

    A column is a text with one word for each epoch, which is "-" where there is no number. Lists
    would take a report on thousands of runs several times the memory and the time to read.
    """

    columns: dict[str, str] = {}

    @property
    def epochs(self) -> int:
        return self.columns[TIME].count(" ") + 1 if self.columns else 0

    def values(self, name: str) -> dict[int, float]:
        """A column's numbers by epoch, from 1. `TIME` is the epoch's end, from the run's start."""
        words = enumerate(self.columns.get(name, "").split(), start=1)
        return {epoch: float(word) for epoch, word in words if word != _GAP}

    def cut(self, epochs: int) -> None:
        """Drop whatever follows this many epochs."""
        words = {name: column.split()[:epochs] for name, column in self.columns.items()}
        self.columns = {name: " ".join(kept) for name, kept in words.items() if kept}

    def put(self, epoch: int, values: Mapping[str, float | None]) -> None:
        """Enter an epoch, which replaces the epochs from there on.

        If a resumed run repeats an epoch with the same result, the first entry stays, so that
        MLflow gets no second point.
        """
        new = {n: format(v, _FORMATS.get(n, ".7g")) for n, v in values.items() if v is not None}
        names = self.columns | new
        if epoch == self.epochs + 1 and len(names) == len(self.columns):  # as nearly always
            self.columns = {n: f"{words} {new.get(n, _GAP)}" for n, words in self.columns.items()}
            return
        old = {n: (self.columns.get(n, "").split() + [_GAP] * epoch)[:epoch] for n in names}
        if any(old[n][-1] != new.get(n, _GAP) for n in names if n not in _FORMATS):
            self.columns = {n: " ".join([*old[n][:-1], new.get(n, _GAP)]) for n in names}
