"""The tests' environment. It is set before anything reads it, and reaches the processes that tests start."""

import os
import shutil

os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"
