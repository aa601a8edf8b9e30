#!/usr/bin/env bash
# Usage: benchmarks/ucx_pair.sh UCX_PERFTEST_OPTIONS...
#
# Runs ucx_perftest's server and client on two different cores, and prints the client's CSV.
# The server listens on every interface, so both run in a network namespace that has only loopback.

# shellcheck source=scripts/lib/common.sh
source "$(dirname -- "$0")/../scripts/lib/common.sh"

[[ ${1-} == --inside ]] || exec "$ROOT/benchmarks/on_loopback.sh" "$BASH" "$0" --inside "$@"
shift

"$ROOT/benchmarks/on_core.sh" 0 ucx_perftest "$@" >&2 &
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
until [[ $(ss --no-header --listening --tcp) ]]; do
    kill -0 "$server" 2>/dev/null || die "ucx_perftest's server did not start"
    sleep 0.01
done
"$ROOT/benchmarks/on_core.sh" 1 ucx_perftest 127.0.0.1 -f -v "$@"
wait "$server"
