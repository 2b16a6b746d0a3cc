"""Show a progress bar, and print a line for each run that ends."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from arcl_tune.progress.time_left import TimeLeft
from arcl_tune.progress.work import Work
from arcl_tune.study.ray.events import Event, Listener, Notice
from arcl_tune.text import format_duration

POLL_SECONDS, LONGEST_POLL_SECONDS = 0.5, 5
_SHARE_OF_A_CORE = 0.005  # the runs need the rest
QUIET_LOG_SECONDS = 60  # without a terminal there is no bar, so a line is printed this often


class _Reporter:
    """Updates the bar and prints the lines, from the states of the runs."""

    def __init__(self, work: Work, bar: Progress) -> None:
        self._work, self._bar = work, bar
        at_launch = work.states()
        self._endings = {label: state.ending for label, state in at_launch.items()}
        self._time_left = TimeLeft(work.total, at_launch)
        self._is_placed = self._has_predicted = False
        self._printed_at = time.monotonic()
        self._task = bar.add_task("starting", total=work.total)
        self._print(work.opening)

    def tell(self, event: Event) -> None:
        """Print a notice, or the first placement. A later one only changes the time left."""
        if isinstance(event, Notice):
            self._print(event.text)
            return
        self._time_left.runs_at_once = max(1, event.runs_at_once)
        if not self._is_placed:
            self._is_placed = True
            self._print(self._work.describe(event))

    def update(self) -> None:
        states, total = self._work.states(), self._work.total
        shares = [state.share for state in states.values()]
        seconds = self._time_left.update(states, time.monotonic())
        if seconds and seconds > 0 and not self._has_predicted:
            self._has_predicted = True
            rough = f"about {format_duration(_rounded(seconds))}{self._work.caveat}"
            self._print(f"Expected time: {rough}, at the pace of the first steps.")
        summary = f"{shares.count(1)}/{total} runs, {self._in_words(seconds)}"
        self._bar.update(self._task, completed=sum(shares), description=summary)
        suffix = "" if self._bar.console.is_terminal else f"  [{summary}]"
        for label, state in states.items():
            if state.outcome and self._endings.get(label) != state.ending:
                self._endings[label] = state.ending
                self._print(f"{label}: {state.outcome}{suffix}")
        if suffix and time.monotonic() - self._printed_at > QUIET_LOG_SECONDS:
            self._print(f"{sum(shares) / total:.0%} done{suffix}")

    def _in_words(self, seconds: float | None) -> str:
        if not self._time_left.runs_left:
            return "done"
        if seconds is None:
            return "no ETA yet" if self._time_left.has_begun else "starting"
        return f"ETA {format_duration(ceil(seconds))}" if seconds > 0 else "later than expected"

    def _print(self, line: str) -> None:
        self._bar.console.print(line, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._printed_at = time.monotonic()


def _rounded(seconds: float) -> int:
    """A time with about two significant digits."""
    unit = next(unit for unit in (3600, 600, 60, 10, 1) if seconds >= 6 * unit or unit == 1)
    return unit * max(1, round(seconds / unit))


@contextmanager
def showing_progress(work: Work) -> Iterator[Listener]:
    """Show the work's progress from a background thread, and yield a listener for its events."""
    console = Console(stderr=True)
    bar = Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    reporter = _Reporter(work, bar)
    stopping = threading.Event()

    def follow() -> None:
        pause = POLL_SECONDS
        while not stopping.wait(pause):
            before = time.thread_time()
            reporter.update()
            pause = (time.thread_time() - before) / _SHARE_OF_A_CORE
            pause = min(max(POLL_SECONDS, pause), LONGEST_POLL_SECONDS)
        reporter.update()

    thread = threading.Thread(target=follow, name="progress", daemon=True)
    with bar:
        thread.start()
        try:
            yield reporter.tell
        finally:
            stopping.set()
            thread.join()
