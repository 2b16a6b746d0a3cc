"""Copy what a run's plug-ins print, log and warn to that run's log."""

import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from arcl_tune.config.keys import Values
from arcl_tune.config.plugins import module_of
from arcl_tune.study.store.identity import plugins_of
from arcl_tune.study.store.run_log import RunLog

_FORMATTER = logging.Formatter("%(levelname)s %(name)s: %(message)s")


@dataclass(frozen=True)
class _Capture:
    log: RunLog
    echoes: bool
    strangers: frozenset[threading.Thread]  # the progress bar's, or those of an earlier run


_captures: list[_Capture] = []
_thread = threading.local()  # `is_copied` while it shows something that is in the log already


@contextmanager
def logged_output(run_folder: Path, settings: Values, echo: bool) -> Iterator[RunLog]:
    """Open a run's log, which gets the output of this thread and of any that it starts.

    With `echo`, that output also goes where it would have gone.
    """
    with RunLog(run_folder) as log, ExitStack() as stack:
        strangers = frozenset(threading.enumerate()) - {threading.current_thread()}
        _captures.append(capture := _Capture(log, echo or not log.is_open, strangers))
        stack.callback(_captures.remove, capture)
        stack.enter_context(redirect_stdout(_Stream(sys.stdout)))
        stack.enter_context(redirect_stderr(_Stream(sys.stderr)))
        # A handler of our own would miss a logger that does not propagate, and would turn a
        # plug-in's `logging.basicConfig` into a call that does nothing.
        stack.enter_context(_copying(logging.Logger, "callHandlers", _record_text))
        stack.enter_context(_copying(warnings, "showwarning", _warning_text))
        for reference in plugins_of(settings).values():
            stack.enter_context(_at_info(module_of(reference).partition(".")[0]))
        with warnings.catch_warnings():
            pass  # this makes Python forget which warnings it has shown in earlier runs
        yield log


class _Stream:
    """A standard stream that writes to the log of whichever run is under way.

    A plug-in may keep it from one run to the next, as a logging handler does.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        capture = _present()
        if capture and not getattr(_thread, "is_copied", False):
            capture.log.add_output(text)
        if self._stream and (not capture or capture.echoes):
            self._stream.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        if self._stream:
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_stream"), name)


def _present() -> _Capture | None:
    """The capture that this thread writes to, if any."""
    thread = threading.current_thread()
    return next((each for each in reversed(_captures) if thread not in each.strangers), None)


@contextmanager
def _copying(owner: object, name: str, text_of: Callable[..., str]) -> Iterator[None]:
    """Have a function that shows messages write each to the log too, and only once."""
    show = getattr(owner, name)

    def copy_and_show(*arguments: Any, **options: Any) -> None:
        was_copied = getattr(_thread, "is_copied", False)
        if (capture := _present()) and not was_copied:
            with suppress(Exception):  # logging reports a malformed message itself
                capture.log.add_output(text_of(*arguments, **options))
        _thread.is_copied = True
        try:
            show(*arguments, **options)
        finally:
            _thread.is_copied = was_copied

    setattr(owner, name, copy_and_show)
    try:
        yield
    finally:
        setattr(owner, name, show)


def _record_text(logger: logging.Logger, record: logging.LogRecord) -> str:
    return _FORMATTER.format(record) + "\n"


def _warning_text(
    message: str, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
) -> str:
    return warnings.formatwarning(message, category, filename, lineno)


@contextmanager
def _at_info(package: str) -> Iterator[None]:
    """Let a plug-in's loggers pass INFO, unless the user has given them a level."""
    logger = logging.getLogger(package)
    is_lowered = logger.level == logging.NOTSET and not logger.isEnabledFor(logging.INFO)
    if is_lowered:
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        if is_lowered and logger.level == logging.INFO:
            logger.setLevel(logging.NOTSET)
