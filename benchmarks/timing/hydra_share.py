"""Runs a script, and writes how many seconds its main thread spent in Hydra and OmegaConf.

python -m benchmarks.timing.hydra_share RESULT_FILE SCRIPT [ARGUMENT ...]
"""

import runpy
import sys
import threading
import time
import traceback
from pathlib import Path

_HYDRA = ("hydra", "omegaconf")
_INTERVAL = 0.01


def _in_hydra(thread: int) -> bool:
    """The two call each other, so time counts for whichever is innermost. Imports count too."""
    for frame, _ in traceback.walk_stack(sys._current_frames()[thread]):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in (*_HYDRA, "rpvbnn"):
            return package in _HYDRA
    return False


def main() -> None:
    result, *sys.argv = sys.argv[1:]
    thread, finished, spent = threading.get_ident(), threading.Event(), []

    def sample() -> None:
        last = time.perf_counter()
        while not finished.wait(_INTERVAL):
            earlier, last = last, time.perf_counter()
            if _in_hydra(thread):
                spent.append(last - earlier)

    threading.Thread(target=sample).start()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        finished.set()
        Path(result).write_text(str(sum(spent)))


if __name__ == "__main__":
    main()
