"""Run `stopwatch.py RESULT PROGRAM ARG...` and write the duration, peak RSS and exit code to RESULT.

A child's peak memory starts from its parent's, so this process must stay small.
"""

import os
import sys
import time

if __name__ == "__main__":
    result_path, *argv = sys.argv[1:]
    start_time = time.perf_counter()
    pid = os.posix_spawnp(argv[0], argv, os.environ)
    _, wait_status, usage = os.wait4(pid, 0)
    duration_seconds = time.perf_counter() - start_time
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = usage.ru_maxrss * bytes_per_rss_unit
    with open(result_path, "w") as result_file:
        print(duration_seconds, peak_bytes, os.waitstatus_to_exitcode(wait_status), file=result_file)
