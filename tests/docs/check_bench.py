"""Runs the smallest benchmark once, and asserts no time: check_bench.py COMMAND LIBRARY KERNELS"""

import subprocess
import sys
from pathlib import Path


def main() -> None:
    command, library, kernels = sys.argv[1:]
    programs = [f"--onnxq={command}", f"--library={library}", f"--kernels={kernels}", f"--newest={sys.executable}"]
    bench = Path(__file__).parents[1] / "bench/bench.py"
    # Its status also tells of a missed target. It prints its tables only if every job ran.
    done = subprocess.run([sys.executable, bench, "tiny", "--runs=1", *programs], stdout=subprocess.PIPE, text=True)
    for job in ("dynamic", "weights", "static"):
        assert f"| tiny: `{job}" in done.stdout, f"{job} has no row:\n{done.stdout}"
    assert "| fails |" not in done.stdout, "the peer fails"


if __name__ == "__main__":
    main()
