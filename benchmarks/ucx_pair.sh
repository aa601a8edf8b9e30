#!/usr/bin/env bash
# Usage: benchmarks/ucx_pair.sh UCX_PERFTEST_OPTIONS...
#
# Runs ucx_perftest's server and client on two different cores, and prints the client's CSV.
# The server listens on every interface, so both run in a network namespace that has only loopback.

set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

if [[ ${1-} != --inside ]]; then
    isolated=(unshare --net)
    ((EUID == 0)) || isolated+=(--map-root-user)
    "${isolated[@]}" true ||
        fail "cannot make a network namespace; run as root, or allow user namespaces"
    exec "${isolated[@]}" "$BASH" "$0" --inside "$@"
fi
shift

cpus=()
while IFS=, read -r _ cpu; do
    if taskset --cpu-list "$cpu" true 2>/dev/null; then
        cpus+=("$cpu")
    fi
done < <(lscpu --parse=CORE,CPU | grep -v '^#' | sort --stable --unique --numeric-sort)
((${#cpus[@]} >= 2)) || fail "the comparison needs two cores"

ip link set lo up
ucx_perftest -c "${cpus[0]}" "$@" >&2 &
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
until [[ $(ss --no-header --listening --tcp) ]]; do
    kill -0 "$server" 2>/dev/null || fail "ucx_perftest's server did not start"
    sleep 0.01
done
ucx_perftest 127.0.0.1 -c "${cpus[1]}" -f -v "$@"
wait "$server"
