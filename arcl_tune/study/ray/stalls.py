"""Find the runs that have stopped making progress, and end their workers."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from arcl_tune.config.imports import is_users
from arcl_tune.study.ray.cluster import is_ready, start_on
from arcl_tune.study.ray.events import Listener, Notice
from arcl_tune.study.ray.heartbeat import (
    Heartbeat,
    Usage,
    end_worker,
    heartbeat_file,
    read_heartbeat,
    usage_of,
)
from arcl_tune.study.ray.timeouts import MINUTE, Sign, Silence, Timeouts
from arcl_tune.study.search.work_queue import Stall, WorkQueue
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.positions import read_position
from arcl_tune.study.store.records import RunId, TrialRecord
from arcl_tune.study.store.run_log import LOG
from arcl_tune.text import format_duration

LOOK_SECONDS = 5
_ANSWER_SECONDS = 30
_OUTAGE_TO_TELL, _LONGEST_OUTAGE = 5 * MINUTE, 30 * MINUTE
_AWAKE_SHARE_OF_A_CORE = 0.03  # Ray's own threads take about 0.01
_WORKING_BYTES_PER_SECOND = 20_000
_STATES = {Sign.AWAKE: "idle", Sign.WORKING: "held at one line", Sign.MOVED: "busy"}


@dataclass
class _Attempt:
    """One worker's turn at a run, as it was last seen."""

    run: RunId
    trial: TrialRecord
    timeouts: Timeouts
    file: Path
    heartbeat: Heartbeat | None = None
    usage: Usage | None = None
    asked: Any = None  # the reference to the next usage
    outage: float = 0  # the seconds for which its node, or the disk there, has not answered
    is_ended: bool = False


class StallWatch(tune.Callback):
    """Ends each worker whose run has stalled, and tells the queue why."""

    def __init__(self, folder: StudyFolder, queue: WorkQueue, tell: Listener) -> None:
        self._folder, self._queue, self._tell = folder, queue, tell
        self._minutes = folder.read_study().spec.stall_minutes
        self._pauses: defaultdict[Sign, float] = defaultdict(float)
        self._timeouts: dict[RunId, Timeouts] = {}
        self._attempts: dict[str, _Attempt] = {}
        self._looked_at = time.monotonic()

    def __getstate__(self) -> None:
        """Tune pickles its callbacks for a snapshot that nothing reads."""

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if (seconds := time.monotonic() - self._looked_at) < LOOK_SECONDS:
            return
        self._looked_at += seconds
        # Time in which this process stood still, as in a suspended job, is not held against a run.
        seconds = min(seconds, 2 * LOOK_SECONDS)
        running = {trial.trial_id: trial for trial in trials if trial.status == "RUNNING"}
        self._attempts = {id: self._attempts.get(id) or self._begin(t) for id, t in running.items()}
        for id, attempt in self._attempts.items():
            if not attempt.is_ended and (silence := self._look(attempt, seconds)):
                self._end(attempt, silence, running[id].temporary_state.ray_actor)

    def _begin(self, trial: Any) -> _Attempt:
        run = (trial.config["trial"], trial.config["seed"])
        timeouts = self._timeouts.setdefault(run, Timeouts(self._pauses, self._minutes))
        timeouts.begin_attempt()
        file = heartbeat_file(self._folder.positions, trial.trial_id)
        return _Attempt(run, self._folder.read_trial(run[0]), timeouts, file)

    def _look(self, attempt: _Attempt, seconds: float) -> Silence | None:
        """Gather the run's signs of life since the last look, and judge it."""
        timeouts, before = attempt.timeouts, attempt.heartbeat
        position = read_position(self._folder.position_file(attempt.trial, attempt.run[1]))
        attempt.heartbeat = heartbeat = read_heartbeat(attempt.file)
        is_unchanged = position == timeouts.position and heartbeat == before
        if not heartbeat or (is_unchanged and attempt.asked and not is_ready(attempt.asked)):
            self._count_outage(attempt, seconds)
            if not heartbeat or attempt.outage < _LONGEST_OUTAGE:
                return None
        else:
            attempt.outage = 0
        # An attack has no position, and its steps have no bound in time.
        if position != timeouts.position or (not position and heartbeat != before):
            timeouts.move(position, seconds)
            attempt.usage = attempt.asked = None
            return None
        timeouts.wait(seconds)
        if heartbeat != before:
            timeouts.see(Sign.WORKING)
            attempt.usage = attempt.asked = None
            return timeouts.overdue(is_asleep=False)
        if heartbeat.is_waiting:
            timeouts.see(Sign.AWAKE)
        return timeouts.overdue(is_asleep=self._is_asleep(attempt, heartbeat))

    def _count_outage(self, attempt: _Attempt, seconds: float) -> None:
        """Count time in which a run cannot be seen. It is not held against the run."""
        if attempt.outage < _OUTAGE_TO_TELL <= attempt.outage + seconds:
            self._tell(
                Notice(
                    f"{attempt.trial.run_label(attempt.run[1])} waits for its node or the study's "
                    f"disk, which has not answered for {_OUTAGE_TO_TELL // MINUTE} min."
                )
            )
        attempt.outage += seconds

    def _is_asleep(self, attempt: _Attempt, heartbeat: Heartbeat) -> bool:
        """Ask the worker's node what it uses, without waiting, and read the last answer."""
        earlier, usage = attempt.usage, None
        if attempt.asked:
            if not is_ready(attempt.asked):
                return False
            with suppress(ray.exceptions.RayError):  # the worker or its node is gone
                attempt.usage = usage = ray.get(attempt.asked)
        if attempt.timeouts.quiet[Sign.WORKING] > LOOK_SECONDS or attempt.asked:
            node = heartbeat.node_id
            attempt.asked = start_on(node, usage_of, heartbeat, attempt.file, max_retries=0)
        if not (earlier and usage):
            return False
        seconds = usage.at - earlier.at
        is_starved = earlier.is_runnable and usage.is_runnable
        has_computed = (
            abs(usage.cpu_seconds - earlier.cpu_seconds) > _AWAKE_SHARE_OF_A_CORE * seconds
        )
        if abs(usage.bytes_moved - earlier.bytes_moved) > _WORKING_BYTES_PER_SECOND * seconds:
            attempt.timeouts.see(Sign.WORKING)
        elif has_computed or is_starved:
            attempt.timeouts.see(Sign.AWAKE)
        return attempt.timeouts.quiet[Sign.AWAKE] > 0

    def _end(self, attempt: _Attempt, silence: Silence, actor: Any) -> None:
        assert attempt.heartbeat
        try:
            answer = start_on(attempt.heartbeat.node_id, end_worker, attempt.file, max_retries=0)
            stack = ray.get(answer, timeout=_ANSWER_SECONDS)
        except ray.exceptions.RayError:
            stack = ""
        if stack is None:
            return
        ray.kill(actor)  # a process that hangs in the kernel outlives any signal
        attempt.is_ended = True
        attempt.timeouts.count_stall()
        cause = _cause(attempt.timeouts, silence, stack)
        # A busy run may be only slow, so it gets one more attempt than an idle one.
        stall = Stall(cause, stack, retries=1 if silence.sign == Sign.AWAKE else 2)
        is_retried = self._queue.note_stall(attempt.run, stall)
        seed = attempt.run[1]
        fate = "is tried again from its checkpoint, with more time" if is_retried else "has failed"
        self._tell(
            Notice(
                f"{attempt.trial.run_label(seed)} {cause}. It was ended, and {fate}.\n"
                f"    Log: {self._folder.run_folder(attempt.trial, seed) / LOG}"
            )
        )


def _cause(timeouts: Timeouts, silence: Silence, stack: str) -> str:
    """What has happened, as words that follow the run's name."""
    words = f"stalled: it was {_STATES[silence.sign]} for {format_duration(silence.seconds)}"
    if position := timeouts.position:
        words += f" {position.in_words()} on {position.node}"
    frames = re.findall(r'File "(.*)", line (\d+)', stack.partition("trainables/worker.py")[0])
    users = [frame for frame in frames if is_users("", Path(frame[0]))]
    return words + (f" (at {':'.join((users or frames)[0])})" if frames else "")
