"""How long users wait before anything happens."""

import subprocess

from benchmarks.timing import TRAIN, best_seconds, heading, in_new_process, row

FIRST_CALL = """
import time, torch
start = time.perf_counter()
from deepperm import sinkhorn
sinkhorn(torch.eye(4), iterations={})
print(time.perf_counter() - start)
"""


def main() -> None:
    heading("Start-up", "what", "seconds")
    command = [*TRAIN, "--help"]
    row(
        "`deepperm-train --help`",
        f"{best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1):.2f}",
    )
    for iterations in 20, None:
        seconds = min(float(in_new_process(FIRST_CALL.format(iterations))) for _ in range(3))
        row(f"a first `sinkhorn(iterations={iterations})` after importing torch, kernels cached", f"{seconds:.2f}")
