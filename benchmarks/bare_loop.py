"""The lower bound for a runner: `bare_loop.py COUNT PROGRAM ARG...` calls the agent serially and grades nothing."""

import subprocess
import sys

if __name__ == "__main__":
    call_count = int(sys.argv[1])
    agent_argv = sys.argv[2:]
    for _ in range(call_count):
        subprocess.run(agent_argv, input=b"prompt", capture_output=True, check=True)
