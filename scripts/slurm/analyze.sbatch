#!/usr/bin/env bash
#SBATCH --job-name=rocescope-analyze
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=30
# The job that submit.sh starts after the array: one report from all digests.
set -euo pipefail

binary=$1 attempt=$2
mapfile -d '' arguments <"$attempt/lists/analyze-args"

"$binary" analyze "${arguments[@]}" --threads "${SLURM_CPUS_PER_TASK:-1}" --out "$attempt/report" >"$attempt/verdict.partial"
mv "$attempt/verdict.partial" "$attempt/verdict.txt"
