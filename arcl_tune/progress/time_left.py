"""How long a command's runs will still take."""

import heapq
from collections.abc import Mapping, Sequence
from statistics import fmean

from arcl_tune.progress.work import RunState


class TimeLeft:
    """Estimates from the runs' own predictions until one has ended, and then from the work done."""

    def __init__(self, total: int, at_launch: Mapping[str, RunState]) -> None:
        self.runs_at_once = 1
        self.runs_left: float = total
        self._total, self._at_launch = total, at_launch
        self._working_since: tuple[float, dict[str, float]] | None = None
        self._expected_end = 0.0

    @property
    def has_begun(self) -> bool:
        return self._working_since is not None

    def update(self, states: Mapping[str, RunState], now: float) -> float | None:
        """The seconds left, or None while unknown. They fall below 0 if the runs are late."""
        own = {label: state for label, state in states.items() if not state.is_taken}
        new = {label: s for label, s in own.items() if s != self._at_launch.get(label)}
        ended = {label for label, s in new.items() if s.outcome and self._is_new_ending(label, s)}
        waiting = [s for label, s in states.items() if s.share < 1 and label not in ended]
        unproposed, before = self._total - len(states), self.runs_left
        self.runs_left = sum(1 - state.share for state in waiting) + unproposed
        # The clock starts with the first run, after Ray's start-up.
        if not self._working_since and any(state.activity for state in new.values()):
            self._working_since = (now, {label: state.share for label, state in own.items()})
        if not self._working_since:
            return None
        since, shares_before = self._working_since
        worked = sum(s.share - max(s.given, shares_before.get(k, 0)) for k, s in own.items())
        timed = [state for state in new.values() if state.seconds]
        if timed and not (ended and worked >= 1):
            self._expected_end = now + self._predicted(timed, waiting, unproposed)
        elif worked <= 0:
            return None
        elif self.runs_left != before or not self._expected_end:  # or else it only counts down
            # The runs that have not begun will take their first task as often as the others did.
            unbegun = unproposed + sum(not state.share for state in waiting)
            given = unbegun * fmean(state.given for state in own.values() if state.share)
            self._expected_end = now + (now - since) / worked * (self.runs_left - given)
        return self._expected_end - now

    def _is_new_ending(self, label: str, state: RunState) -> bool:
        return label not in self._at_launch or self._at_launch[label].ending != state.ending

    def _predicted(
        self, timed: Sequence[RunState], waiting: Sequence[RunState], unproposed: int
    ) -> float:
        """When the last run ends, if each takes the first slot that is free."""
        per_cost = sum(state.seconds for state in timed) / sum(state.cost for state in timed)
        in_order = sorted(waiting, key=lambda state: not state.seconds)
        times = [(state.seconds or per_cost * state.cost) * (1 - state.share) for state in in_order]
        times += [per_cost * fmean(state.cost for state in (*timed, *waiting))] * unproposed
        slots = [0.0] * self.runs_at_once
        for seconds in times:
            heapq.heapreplace(slots, slots[0] + seconds)
        return max(slots)
