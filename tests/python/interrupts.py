"""Raises KeyboardInterrupt at each line that a call runs, as Ctrl-C might."""

import os
import sys
from collections import defaultdict

# A line in a loop is interrupted on its first and its last visit, or with this set, on all.
EVERY_VISIT = bool(os.environ.get("SINKWELL_TEST_EVERY_VISIT"))


def at_every_line(prepare, act, check, where=("/sinkwell/",)):
    """For each line: `state = prepare()`, then an interrupted `act(state)`, then `check(state)`.

    Lines count if the path of their file contains one of `where`, or if it is the file of `act`.
    `check` runs while the traceback is alive, as it is in a notebook. Returns the number of points.
    """
    act(prepare())  # so that what is done only once, such as an import, is over
    lines = []
    _traced(act, prepare(), where, lines.append)
    visits = defaultdict(list)
    for point, line in enumerate(lines):
        visits[line].append(point)
    ends = {point for each in visits.values() for point in (each[0], each[-1])}
    points = range(len(lines)) if EVERY_VISIT else sorted(ends)
    for point in points:
        state = prepare()
        line, interrupt = _interrupted(act, state, where, point)
        try:
            check(state)
        except BaseException as error:
            error.add_note(f"after an interrupt at {line}")
            raise
        del interrupt
    return len(points)


def _interrupted(act, state, where, point):
    lines = []

    def visit(line):
        lines.append(line)
        if len(lines) > point:
            raise KeyboardInterrupt

    # Python drops an interrupt that falls in a finaliser, and only reports it.
    report, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        _traced(act, state, where, visit)
    except KeyboardInterrupt as interrupt:
        return lines[-1], interrupt
    finally:
        sys.unraisablehook = report
    return lines[-1], None


def _traced(act, state, where, visit):
    own = getattr(getattr(act, "__code__", None), "co_filename", None)

    def on_line(frame, event, _):
        if event == "line":
            visit(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        return on_line

    def on_call(frame, *_):
        path = frame.f_code.co_filename
        return on_line if path == own or any(part in path for part in where) else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        act(state)
    finally:
        sys.settrace(before)
