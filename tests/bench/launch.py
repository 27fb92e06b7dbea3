"""Runs a command and prints its wall time in seconds and its peak resident memory in bytes.

A child's ru_maxrss starts at the size of the process that forked it, so the benchmark, which is large, starts
each command through this script under `python -I -S`. That leaves a floor of a few MiB. Import nothing more here.
"""

import os
import sys
import time

start = time.perf_counter()
if (child := os.fork()) == 0:
    os.dup2(2, 1)  # Standard output is for the measurement.
    os.execv(sys.argv[1], sys.argv[1:])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
code = os.waitstatus_to_exitcode(status)
sys.exit(128 - code if code < 0 else code)
