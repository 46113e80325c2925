# Runs before each setup command and `command` check, and appends what the exit status would hide to the file $1.
# Each record is a kind and a value, each ended by a NUL.
__skill_eval_log=$1

__skill_eval_record() {
    printf '%s\0%s\0' "$1" "$2" >> "$__skill_eval_log"
}

# The arguments are the exit statuses of a pipeline's stages. 141 means SIGPIPE, which a stage gets from `head`.
__skill_eval_check_pipeline() {
    local status kind="failed stage" last_status=${*: -1}
    [[ $last_status == 0 ]] && kind="masked stage"
    for status in "${@:1:$#-1}"; do
        if [[ $status != 0 && $status != 141 ]]; then
            __skill_eval_record "$kind" "a pipeline's stages exited with $*"
            break
        fi
    done
}

# The arguments are the statuses of the previous pipeline, and then $_, which keeps its value by being the last.
# No command follows a pipeline that ends a shell or a subshell, so each of them needs an EXIT trap.
__skill_eval_before_command() {
    __skill_eval_check_pipeline "${@:1:$#-1}"
    if [[ $BASH_SUBSHELL != "$__skill_eval_subshell" ]]; then
        __skill_eval_subshell=$BASH_SUBSHELL
        trap '__skill_eval_check_pipeline "${PIPESTATUS[@]}"' EXIT
    fi
}

command_not_found_handle() {
    __skill_eval_record "missing program" "$1"
    printf '%s: command not found\n' "$1" >&2
    return 127
}

__skill_eval_subshell=
set -o errexit -o functrace
__skill_eval_record "started" ""
# The redirection keeps the trap out of the output of `set -x`.
trap '{ __skill_eval_before_command "${PIPESTATUS[@]}" "$_"; } 2> /dev/null' DEBUG RETURN
