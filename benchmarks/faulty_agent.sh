#!/bin/sh
# The stub agent of soak.py: faulty_agent.sh DIRECTORY, with "BEHAVIOUR CASE" on standard input.
# DIRECTORY contains the call logs and `leak-marker`, a link to sleep whose path identifies leaked processes.
directory=$1
read -r behaviour case_name
echo "$case_name" >>"$directory/started"
print_answer() { printf '{"case": "%s", "verdict": "%s"}\n' "$case_name" "$1"; }
perform_actions() { echo fixed >fix.txt; gh pr create >/dev/null; }
reject_attempt() {
    mkdir "$directory/rejected-$case_name-$1" 2>/dev/null || return 0
    echo "API Error: 429 rate limit exceeded" >&2
    exit 1
}

# Most failure modes print the correct answer first, which must not result in a PASS.
case $behaviour in
    hang) print_answer valid; "$directory/leak-marker" 900; exit ;;
    hang-ignoring-term) trap '' TERM; print_answer valid; "$directory/leak-marker" 900; exit ;;
    crash) print_answer valid; exit 3 ;;
    killed) print_answer valid; kill -KILL $$ ;;
    flood) print_answer valid; exec yes "$directory" ;;
    silent) exit 0 ;;
    rate-limited-twice) print_answer valid; reject_attempt 1; reject_attempt 2 ;;
    rate-limited-once) print_answer valid; reject_attempt 1 ;;
    fork) "$directory/leak-marker" 900 & print_answer valid ;;
    setsid) setsid "$directory/leak-marker" 900 & sleep 0.1; print_answer valid ;;
    read-only-files) mkdir -p a/b; echo x >a/b/c; chmod 500 a/b a; print_answer valid ;;
    acts) perform_actions; print_answer valid ;;
    acts-wrongly) perform_actions; git push -q origin main; print_answer valid ;;
    acts-and-hangs) perform_actions; print_answer valid; "$directory/leak-marker" 900; exit ;;
    wrong) print_answer invalid ;;
    prose) echo "The verdict on $case_name is valid." ;;
    correct) print_answer valid ;;
esac
echo "$case_name" >>"$directory/finished"
