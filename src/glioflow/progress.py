"""Progress reporting: a bar with the remaining time on a terminal, plain lines elsewhere.

A step in a subprocess appends its events to the file that `GLIOFLOW_JOURNAL` names, and the
process that follows the run displays them.
"""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from glioflow.terminal import EscapingStream, escape_controls

EVENT_LOG_VARIABLE = "GLIOFLOW_JOURNAL"
_EVENT_INTERVAL_SECONDS = 0.5
_LINE_INTERVAL_SECONDS = 30.0


@dataclass(frozen=True)
class ProgressEvent:
    """A log message or, if `total` is set, the progress of the operation named `text`."""

    text: str
    done: int = 0
    total: int | None = None
    seconds_left: float | None = None
    figures: dict[str, float] = field(default_factory=dict)
    time: float = field(default_factory=time.time)


class ProgressDisplay:
    """Shows events on standard error, which keeps standard output for results."""

    def __init__(self) -> None:
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}
        self._last_printed_at: dict[str, float] = {}

    def show_event(self, event: ProgressEvent) -> None:
        event = replace(event, text=escape_controls(event.text))
        if event.total is None:
            print(event.text, file=sys.stderr, flush=True)
        elif sys.stderr.isatty():
            self._show_bar(event)
        elif event.done == event.total:
            self._last_printed_at.pop(event.text, None)
        elif (
            event.time - self._last_printed_at.setdefault(event.text, event.time)
            > _LINE_INTERVAL_SECONDS
        ):
            self._last_printed_at[event.text] = event.time
            print(f"{event.text}: {_format_status(event)}", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()
        self._bars, self._tasks = None, {}

    def _show_bar(self, event: ProgressEvent) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        if self._bars is None:
            self._bars = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TextColumn("{task.fields[status]}", markup=False),
                console=Console(file=getattr(sys.stderr, "raw_stream", sys.stderr)),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._bars.start()
            # Rich's proxies interpret escape sequences. It restores the streams when it stops.
            if hasattr(sys.stdout, "rich_proxied_file"):
                sys.stdout = EscapingStream(sys.stdout)
            if hasattr(sys.stderr, "rich_proxied_file"):
                sys.stderr = EscapingStream(sys.stderr)
        if event.text not in self._tasks:
            self._tasks[event.text] = self._bars.add_task(event.text, total=event.total, status="")
        self._bars.update(
            self._tasks[event.text], completed=event.done, status=_format_status(event)
        )
        if event.done == event.total:
            self._bars.remove_task(self._tasks.pop(event.text))
            if not self._tasks:
                self.close()


def _format_status(event: ProgressEvent) -> str:
    parts = [f"{event.done}/{event.total}"]
    parts += [f"{name} {value:.3f}" for name, value in event.figures.items()]
    if event.seconds_left is not None:
        minutes, seconds = divmod(round(event.seconds_left), 60)
        parts.append(f"{minutes}:{seconds:02} left")
    return ", ".join(parts)


@cache
def get_display() -> ProgressDisplay:
    return ProgressDisplay()


def emit_event(event: ProgressEvent) -> None:
    if event_log_path := os.environ.get(EVENT_LOG_VARIABLE):
        with Path(event_log_path).open("a", encoding="utf-8") as file:
            file.write(json.dumps(asdict(event)) + "\n")
    else:
        get_display().show_event(event)


def log_message(text: str) -> None:
    emit_event(ProgressEvent(text))


def track_progress[T](
    items: Iterable[T],
    text: str,
    total: int | None = None,
    metrics: dict[str, float] | None = None,
) -> Iterator[T]:
    """Yield `items` and report progress, with the current contents of `metrics`."""
    if total is None:
        items = items if isinstance(items, Sized) else list(items)
        total = len(items)
    started_at = reported_at = time.monotonic()
    emit_event(ProgressEvent(text, 0, total))
    try:
        for done, item in enumerate(items, start=1):
            yield item
            now = time.monotonic()
            if done < total and now - reported_at > _EVENT_INTERVAL_SECONDS:
                reported_at = now
                seconds_left = (now - started_at) / done * (total - done)
                emit_event(ProgressEvent(text, done, total, seconds_left, dict(metrics or {})))
    finally:
        emit_event(ProgressEvent(text, total, total, None, dict(metrics or {})))
