"""Show a progress bar, and print a line for each run that ends."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from arcl_tune.progress.work import RunState, Work
from arcl_tune.text import format_duration

POLL_SECONDS, LONGEST_POLL_SECONDS = 0.5, 5
_SHARE_OF_A_CORE = 0.005  # the runs need the rest
QUIET_LOG_SECONDS = 60  # without a terminal there is no bar, so a line is printed this often


class _Reporter:
    """Updates the bar and prints the lines, from the states of the runs."""

    def __init__(self, work: Work, bar: Progress) -> None:
        self._work, self._bar = work, bar
        self._at_launch = work.states()
        self._endings = {label: state.ending for label, state in self._at_launch.items()}
        self._working_since: tuple[float, dict[str, float]] | None = None
        self._estimated_at = self._expected_end = 0.0
        self._printed_at = time.monotonic()
        self._task = bar.add_task("starting", total=work.total)
        self._print(work.opening)

    def update(self) -> None:
        states, total = self._work.states(), self._work.total
        shares = [state.share for state in states.values()]
        summary = f"{shares.count(1)}/{total} runs, {self._estimate(states, sum(shares))}"
        self._bar.update(self._task, completed=sum(shares), description=summary)
        suffix = "" if self._bar.console.is_terminal else f"  [{summary}]"
        for label, state in states.items():
            if state.outcome and self._endings.get(label) != state.ending:
                self._endings[label] = state.ending
                self._print(f"{label}: {state.outcome}{suffix}")
        if suffix and time.monotonic() - self._printed_at > QUIET_LOG_SECONDS:
            self._print(f"{sum(shares) / total:.0%} done{suffix}")

    def _estimate(self, states: dict[str, RunState], done: float) -> str:
        """The time left, as text. The clock starts with the first run, after Ray's start-up."""
        own = {label: state for label, state in states.items() if not state.is_taken}
        if self._working_since is None:
            if any(s.activity and s != self._at_launch.get(label) for label, s in own.items()):
                self._working_since = (time.monotonic(), {k: s.share for k, s in own.items()})
            return "starting"
        since, shares_before = self._working_since
        worked = sum(state.share - shares_before.get(label, 0) for label, state in own.items())
        if worked <= 0:
            return "no ETA yet"
        if done != self._estimated_at:  # between two epochs' ends it only counts down
            pace = (time.monotonic() - since) / worked
            self._estimated_at = done
            self._expected_end = time.monotonic() + pace * (self._work.total - done)
        return f"ETA {format_duration(max(0, self._expected_end - time.monotonic()))}"

    def _print(self, line: str) -> None:
        self._bar.console.print(line, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._printed_at = time.monotonic()


@contextmanager
def showing_progress(work: Work) -> Iterator[None]:
    """Show the work's progress from a background thread while the block runs."""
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
            yield
        finally:
            stopping.set()
            thread.join()
