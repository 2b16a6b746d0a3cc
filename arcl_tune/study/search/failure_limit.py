"""The rule that stops a launch from starting new trials when its trials keep failing."""

from collections.abc import Iterable

FAILED_TRIALS_TO_GIVE_UP = 3


class FailureLimit:
    """Counts the trials that have failed since a run last gave a result."""

    def __init__(self, is_sweep: bool, has_results: bool, resumed: Iterable[int]) -> None:
        self._is_sweep, self._has_results = is_sweep, has_results
        # In a study that works, a trial that fails again must not stop every later launch.
        self._exempt = set(resumed if has_results or is_sweep else ())
        self._failed: set[int] = set()

    @property
    def is_reached(self) -> bool:
        return len(self._failed) >= FAILED_TRIALS_TO_GIVE_UP

    def count(self, trial: int, has_result: bool) -> None:
        """Take note of a run of this trial that has ended."""
        if has_result:
            self._has_results = True
            self._failed.clear()
        # Every cell of a sweep is wanted, so once one has worked, no failure stops the others.
        elif trial not in self._exempt and not (self._is_sweep and self._has_results):
            self._failed.add(trial)
