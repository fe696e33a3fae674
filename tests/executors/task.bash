# shellcheck shell=bash
# Sourced by each task of the tests. Every record is a file of its own, since appends from several nodes can be lost.

# Opened as a log is, so that flow keeps it when the task runs again.
keep_record() {
    : >>"$(mktemp -u "record/$1.XXXXXX")"
}

mkdir -p record/{ran,busy,crowd,open}
keep_record "ran/$FLOW_TASK"

# Waits until the test opens this gate, or is over.
gate() {
    until ls record/open >/dev/null && [[ -e record/open/$1 ]]; do
        [[ -d record ]] || exit 1
        sleep 0.3
    done
    # Reading it shows flow that the task did not go on without it.
    : <"record/open/$1"
}

# Runs a command, and records how many tasks are doing so.
counted() {
    local own busy
    own=$(mktemp record/busy/XXXXXX)
    busy=(record/busy/*)
    keep_record "crowd/${#busy[@]}"
    "$@"
    rm "$own"
}
