"""Kill a fit at a random moment, resume it, and compare its model file with an unbroken fit's.

python benchmarks/resume.py [TRIALS]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MORROW = [sys.executable, "-m", "morrow"]
FIT = "fit sales.csv --horizon 14 --target sales --model patchtst --steps 400 --no-progress"


def main(trials: int) -> None:
    rng, same, carried_on = random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def start(line: str) -> subprocess.Popen:
            return subprocess.Popen([*MORROW, *line.split()], cwd=folder, stderr=subprocess.DEVNULL)

        start("example -o sales.csv").wait()
        started = time.perf_counter()
        start(f"{FIT} -o whole").wait()
        seconds = time.perf_counter() - started
        for trial in range(trials):
            process = start(f"{FIT} -o {trial}")
            time.sleep(rng.uniform(0.2, 0.95) * seconds)
            process.kill()
            process.wait()
            carried_on += any(folder.glob(f"{trial}.checkpoints/*.safetensors"))
            start(f"{FIT} -o {trial} --resume").wait()
            same += (folder / str(trial)).read_bytes() == (folder / "whole").read_bytes()
    print(f"{same} of {trials} resumed fits gave the same bytes; {carried_on} carried on from a checkpoint.")
    sys.exit(same != trials)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
