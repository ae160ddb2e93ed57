#!/bin/sh
# An entrant that submits one candidate and locks it in:
#   harness run BENCH --entrant NAME --workspace examples -- sh enter.sh verify/arithmetic-checker
set -e
runner submit_candidate --model-dir "$1" --promote
runner finalize_candidate
