"""The time left, as the progress display estimates it."""

import io
from types import SimpleNamespace

from rich.console import Console
from rich.progress import Progress

from arcl_tune.progress import display
from arcl_tune.progress.work import RunState


def test_runs_that_are_taken_shorten_the_work_but_do_not_set_the_pace(monkeypatch):
    clock, states = [0], {}
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    bar = Progress(console=Console(file=io.StringIO()))
    work = SimpleNamespace(total=10, opening="", states=states.copy)
    reporter = display._Reporter(work, bar)

    def at(second, **changes):
        clock[0] = second
        states.update(changes)
        reporter.update()
        return bar.tasks[0].description

    taken = RunState(1, 100, "done", 1, is_taken=True)
    assert at(5, a=taken) == "1/10 runs, starting"
    at(20, b=RunState(0, 1, None, None))
    assert at(21, c=taken, d=taken) == "3/10 runs, no ETA yet"
    assert at(80, b=RunState(1, 60, "done", 2)) == "4/10 runs, ETA 0:06:00"
    assert at(80, e=taken, f=taken) == "6/10 runs, ETA 0:04:00"
