"""Starting one process a device on this machine, each with the job's resolved settings.

Lightning's own launcher repeats the command line, so in a sweep each rank would run a sweep of its own.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from deepperm.app import errors
from deepperm.app.imports import import_heavy

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
STOPPED = 143  # the exit status of a run that saved and stopped on a signal
INTERRUPTED = 130  # the same after Ctrl-C
GRACE = 15  # seconds in which the other ranks may end by themselves


def work(command: str, config: dict[str, Any], folder: Path, group: str | None) -> float:
    """Do one rank's part of a job."""
    return getattr(import_heavy("deepperm.app.run"), command)(config, folder, group)


@contextmanager
def handling_stops(handler: Any) -> Iterator[dict[int, Any]]:
    """Send the stop signals to `handler`. Yields the handlers that it stands in for."""
    before = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        yield before
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def spawn(count: int, command: str, config: dict[str, Any], folder: Path, group: str | None) -> float:
    """Run `work` as `count` ranks. None outlives this call or this process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {"DEEPPERM_PROCESSES": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "NODE_RANK": "0"}
    if count > 1:
        env["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // count, 1)))
    ranks: list[subprocess.Popen[bytes]] = []

    def forward(number: int, frame: Any) -> None:
        for rank in ranks:
            rank.send_signal(number)

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (scratch / "job").write_text(json.dumps([command, config, str(folder), group]))
        stack.enter_context(handling_stops(forward))
        for number in range(count):
            arguments, own = (
                [sys.executable, "-m", __name__, str(scratch)],
                os.environ | env | {"LOCAL_RANK": str(number)},
            )
            ranks.append(stack.enter_context(subprocess.Popen(arguments, stdin=subprocess.PIPE, env=own)))
            stack.callback(ranks[-1].kill)
        codes = _wait(ranks)
        if failures := sorted(scratch.glob("error*"), key=lambda path: path.stat().st_mtime_ns):
            raise ChildProcessError(failures[0].read_text())
        if INTERRUPTED in codes or -signal.SIGINT in codes:
            sys.exit(INTERRUPTED)
        if STOPPED in codes or -signal.SIGTERM in codes:
            sys.exit(STOPPED)
        if codes != [0] * count:
            raise ChildProcessError(
                f"the job's processes ended with the statuses {codes}; -9 often means out of memory"
            )
        return float((scratch / "result0").read_text())


def _wait(ranks: list[subprocess.Popen[bytes]]) -> list[int | None]:
    deadline = float("inf")
    while None in (codes := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        if any(codes):
            deadline = min(deadline, time.monotonic() + GRACE)
        time.sleep(0.05)
    return codes


def _die_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


def _rank_main(scratch: Path) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    command, config, folder, group = json.loads((scratch / "job").read_text())
    rank = os.environ["LOCAL_RANK"]
    try:
        (scratch / f"result{rank}").write_text(str(work(command, config, Path(folder), group)))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        (scratch / f"error{rank}").write_text(errors.one_line(error))
        if not errors.is_mistake(error):
            traceback.print_exc()
        sys.exit(1)


if __name__ == "__main__":
    _rank_main(Path(sys.argv[1]))
