#!/usr/bin/env bash
# Usage: scripts/with-two-hosts mpirun -n 2 benchmarks/fi_pingpong_rank.sh FI_PINGPONG_OPTIONS...
#
# Is fi_pingpong's server on hosta, and its client on hostb. Only the client prints to stdout.

set -euo pipefail
readonly CONNECTION_REFUSED=111

case $HOSTNAME in
    hosta) exec fi_pingpong "$@" >&2 ;;
    hostb)
        until fi_pingpong "$@" hosta; do
            (($? == CONNECTION_REFUSED)) || exit 1
            sleep 0.01
        done
        ;;
    *)
        echo "${0##*/}: run this inside scripts/with-two-hosts" >&2
        exit 2
        ;;
esac
