#!/usr/bin/env bash
# The `run` of the folder that scripts/test-gpu makes, so it can use only what is there.
# Its arguments go to each test program, as in `run --skip real_nccl`.

set -uo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
# shellcheck source=scripts/lib/filters.sh
source "$here/lib/filters.sh"
export TEST_GPU=real LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

if ! "$here/bin/gpu_ipc" --check; then
    echo "==> No GPU can be used here, for the reason above. Nothing was tested." >&2
    exit 1
fi

# PyTorch brings NCCL in a Python package, where the loader does not look.
if nccl=$(python3 -c 'import nvidia.nccl as n; print(list(n.__path__)[0])' 2>/dev/null); then
    LD_LIBRARY_PATH+=:$nccl/lib
fi

log=$(mktemp)
trap 'rm -f -- "$log"' EXIT
failed=()

# A failure does not end the run, since time on a GPU is dear.
step() {
    echo "==> $*"
    filtered timeout 300 "$here/bin/$1" "${@:2}" 2>&1 | tee --append "$log" || failed+=("$1")
}

# Each test starts CUDA in processes of its own, and many at once would run out of time.
step driver --test-threads=4 "$@"
step gpu --test-threads=4 "$@"
step plugin --test-threads=1 "$@" -- gpu real_nccl
step gpu_ipc

echo "==> Summary"
grep --only-matching 'SKIPPED.*' "$log"
if ((${#failed[@]} > 0)); then
    echo "FAILED: ${failed[*]}"
    exit 1
fi
echo "Every test that ran passed"
