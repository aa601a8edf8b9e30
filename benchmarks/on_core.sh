#!/usr/bin/env bash
# Usage: benchmarks/on_core.sh N COMMAND [ARGUMENT...]
#
# Runs a command on the Nth physical core that it may use, counting from 0.

# shellcheck source=scripts/lib/common.sh
source "$(dirname -- "$0")/../scripts/lib/common.sh"

(($# > 1)) || usage 2
to_pass=$1
shift
for core_and_cpu in $(lscpu --parse=CORE,CPU | grep -v '^#' | sort --stable --unique --numeric-sort); do
    pinned=(taskset --cpu-list "${core_and_cpu#*,}")
    if "${pinned[@]}" true 2>/dev/null && ((to_pass-- == 0)); then
        exec "${pinned[@]}" "$@"
    fi
done
die "the comparison needs two cores"
