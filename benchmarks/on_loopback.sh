#!/usr/bin/env bash
# Usage: benchmarks/on_loopback.sh COMMAND [ARGUMENT...]
#
# Runs a command in a network namespace that has only loopback, since peers listen on every
# interface that they find.

# shellcheck source=scripts/lib/common.sh
source "$(dirname -- "$0")/../scripts/lib/common.sh"
PATH=$PATH:/usr/sbin:/sbin

(($# > 0)) || usage 2
isolated=(unshare --net)
((EUID == 0)) || isolated+=(--map-root-user)
"${isolated[@]}" true || die "cannot make a network namespace; run as root, or allow user namespaces"
exec "${isolated[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
