"""Times imports, each in a new process. Run it as `python benchmarks/import_time.py`."""

import subprocess
import sys
from statistics import median

SAMPLES = 9
STATEMENTS = (
    "import numpy",
    "import warploom",
    "from warploom import layout",
    "import ml_dtypes",
    "from warploom import cute",
    "from warploom import matmul",
)


def seconds(statement):
    program = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def main():
    rounds = [[seconds(statement) for statement in STATEMENTS] for _ in range(SAMPLES)]
    medians = list(map(median, zip(*rounds)))
    print(f"{f'Median of {SAMPLES}':30}{'seconds':>8}{'of numpy':>10}")
    for statement, time in zip(STATEMENTS, medians):
        print(f"{statement:30}{time:8.3f}{time / medians[0]:10.2f}")


if __name__ == "__main__":
    main()
