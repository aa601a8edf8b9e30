# shellcheck shell=bash
# The folder of scripts/test-gpu has a copy, so this can use no other script.

# Runs `cargo test` or a test program, whose filters follow `--`. It also fails if one of them
# matched no test, as after a renaming. A filter that `--skip` names is excused.
filtered() {
    local log word are_filters=false filters=() filter status=0
    log=$(mktemp)
    "$@" | tee "$log" || status=$?
    for word in "$@"; do
        [[ $word != -- ]] || are_filters=true
        if $are_filters && [[ $word != -* && " $* " != *" --skip $word "* ]]; then filters+=("$word"); fi
    done
    for filter in "${filters[@]}"; do
        awk -v filter="$filter" '
            $1 == "test" && $2 != "result:" && index($2, filter) && $4 !~ /^ignored/ { found = 1 }
            END { exit !found }' "$log" && continue
        echo "No test that ran matches '$filter' in: $*" >&2
        status=1
    done
    rm -- "$log"
    return "$status"
}
