"""How long a run may go without each sign of life, given its own pace."""

from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

from arcl_tune.study.store.positions import Position

MINUTE = 60
TIMES_ITS_PACE = 10
GROWTH, MOST_GROWTHS = 4, 2  # of every timeout, after each stall of a run


class Sign(IntEnum):
    """A sign of life. Each one counts for the weaker ones too."""

    AWAKE = 0  # the process uses a core, or waits for one, for a disk or for the driver
    WORKING = 1  # its Python stack changes, or it reads or writes data
    MOVED = 2  # it has taken a step, or reached another stage


# The least timeouts, by sign. Evaluations and passes over the data come between the steps.
_IN_A_STEP = (MINUTE / 2, 2 * MINUTE, 15 * MINUTE)
_BETWEEN_STEPS = (3 * MINUTE, 10 * MINUTE, 24 * 60 * MINUTE)
_IN_THE_FIRST_STEP = 1.5 * MINUTE  # which has no pace to be judged by


class Silence(NamedTuple):
    """The weakest sign that a stalled run has failed to give, and for how long."""

    sign: Sign
    seconds: float


class Timeouts:
    """Times the pauses of one run, through all of a launch's attempts at it.

    Args:
        pauses: By sign, the longest pause between steps from which any run has recovered. The
            runs of a launch share it, so that a slow task end costs only the first of them a retry.
        minutes: The study's `stall_minutes`.
    """

    def __init__(self, pauses: defaultdict[Sign, float], minutes: float | None) -> None:
        self._pauses, self._minutes = pauses, minutes
        self._longest_step = self._trained = 0.0
        self._stalls = 0
        self.position: Position | None = None
        self.quiet = dict.fromkeys(Sign, 0.0)  # the seconds since each sign

    def wait(self, seconds: float) -> None:
        """Count time in which the run gave no sign."""
        for sign in Sign:
            self.quiet[sign] += seconds

    def see(self, sign: Sign) -> None:
        """Take note of a sign of life. The pause before it becomes part of the run's pace."""
        for each in (each for each in Sign if each <= sign):
            if not self._is_in_a_step:
                self._pauses[each] = max(self._pauses[each], self.quiet[each])
            elif each == Sign.MOVED:
                self._longest_step = max(self._longest_step, self.quiet[each])
            self.quiet[each] = 0

    def move(self, position: Position | None, seconds: float) -> None:
        """Take note that the run has reached a new position within the last so many seconds."""
        self._trained += self.quiet[Sign.MOVED] + seconds
        self.see(Sign.MOVED)
        self.position = position

    def begin_attempt(self) -> None:
        self.position, self.quiet = None, dict.fromkeys(Sign, 0.0)

    def count_stall(self) -> None:
        self._stalls += 1

    def overdue(self, is_asleep: bool) -> Silence | None:
        """The silence that has lasted too long, if any. Sleep counts only if it was measured."""
        late = (sign for sign in Sign if self.quiet[sign] > self.timeout(sign))
        return next((Silence(s, self.quiet[s]) for s in late if s > Sign.AWAKE or is_asleep), None)

    def timeout(self, sign: Sign) -> float:
        """The seconds that the run may go without this sign where it stands."""
        least = (_IN_A_STEP if self._is_in_a_step else _BETWEEN_STEPS)[sign]
        if self._minutes is not None:
            least = max(MINUTE * self._minutes, least if sign == Sign.MOVED else 0)
        by_pace = [TIMES_ITS_PACE * self._longest_step]
        if not self._is_in_a_step:
            by_pace.append(TIMES_ITS_PACE * self._pauses[sign])
            if sign > Sign.AWAKE and self.position and self.position.task:
                by_pace.append(self._trained / self.position.task)  # one call may cost a whole task
        seconds = max(least, *by_pace) * GROWTH ** min(self._stalls, MOST_GROWTHS)
        is_first = self.position and self.position.step == 0 and not self.position.expected_seconds
        return max(seconds, _IN_THE_FIRST_STEP) if is_first and not self._minutes else seconds

    @property
    def _is_in_a_step(self) -> bool:
        position = self.position
        return bool(position and (position.step or 0) < (position.steps or 0))
