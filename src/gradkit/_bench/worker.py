"""A process that measures rows. It reads a pickled job, and writes a line of JSON for each row."""

import json
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gradkit._bench import aclnn, figures, machine, races
from gradkit._bench.ordinary import sweep
from gradkit._bench.rows import AnyRow, Measurement, Settings, UnavailableError, summary
from gradkit._bench.steps import methods

Method: TypeAlias = Callable[[AnyRow, Settings], Measurement]

_HEAP_BYTES = 3 << 30


def _touch_heap(scale: float) -> None:
    """Fault in the pages that the recycling allocator will hand out."""
    np.empty(min(int(_HEAP_BYTES * scale), machine.memory_bytes() // 4), np.uint8)[::4096] = 0


def method_of(row: AnyRow) -> Method:
    known = vars(sweep) | vars(races) | vars(figures) | vars(aclnn) | vars(methods)
    method: Method = known[row.method]
    return method


def _measure(row: AnyRow, settings: Settings) -> Measurement:
    try:
        measured = method_of(row)(row, settings)
    except UnavailableError as reason:
        return {"skipped": str(reason)}
    except Exception as error:
        return {"failure": summary(error)}
    return measured


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    # What libraries print must not mix with the results.
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    process, rows, settings = pickle.load(sys.stdin.buffer)
    if process == "recycling":
        _touch_heap(settings.scale)
    for row in rows:
        print(json.dumps(_measure(row, settings)), file=channel, flush=True)


if __name__ == "__main__":
    main()
