"""Runs a command for at most the seconds given first, or without end for 0. Prints its wall time in seconds, its peak
resident memory in bytes, and its exit status or minus its signal.

A child's ru_maxrss starts at the size of the process that forked it, so the benchmark, which is large, starts
each command through this script under `python -I -S`. That leaves a floor of a few MiB. Import nothing more here.
"""

import os
import signal
import sys
import time

start = time.perf_counter()
if (child := os.fork()) == 0:
    os.dup2(2, 1)  # Standard output is for the measurement.
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]))  # It outlasts exec.
    os.execv(sys.argv[2], sys.argv[2:])
_, status, usage = os.wait4(child, 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak, os.waitstatus_to_exitcode(status))
