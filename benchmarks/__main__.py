"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or the quick ones."""

import sys
from importlib import import_module

for name in sys.argv[1:] or ["sinkhorn", "assignment", "solvers", "puzzles", "startup"]:
    import_module(f"benchmarks.{name}").main()
