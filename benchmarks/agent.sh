#!/bin/sh
# The stub agent for every tool: agent.sh DELAY_SECONDS plain|wrapped
# It is a shell script so that its start-up time does not mask the runner's overhead.
[ "$1" = 0 ] || sleep "$1"
if [ "$2" = wrapped ]; then
    printf '%s\n' '{"answer": "{\"verdict\": \"valid\", \"severity\": \"high\", \"ticket\": \"SEC-1234\"}"}'
else
    printf '%s\n' '{"verdict": "valid", "severity": "high", "ticket": "SEC-1234"}'
fi
