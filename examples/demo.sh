#!/usr/bin/env bash
# Builds a filter of a simulated genome and finds the reads that come from it.
# Usage: examples/demo.sh [FOLDER], with sbf-dask's environment active. FOLDER defaults to demo.
set -euo pipefail

examples=$(cd "$(dirname "$0")" && pwd)
folder=${1:-demo}

run() {
    printf '\n$ %s\n' "$*"
    "$@"
}

python "$examples/simulate.py" "$folder"
cd "$folder"
run sbf-dask build genome.fa -o genome.sbf
run sbf-dask info genome.sbf
run sbf-dask query genome.sbf reads.fq.gz -o report.tsv --summary summary.json
run head -n 8 report.tsv

# Each read's name gives its true origin, so the report can be marked.
echo
awk -F '\t' '
    NR == 1 { for (i = 1; i <= NF; i++) column[$i] = i; next }
    { split($column["id"], name, "_"); reads[name[1]]++; matched[name[1]] += $column["matched"] }
    END {
        printf "Reads from the genome: %d of %d matched\n", matched["host"], reads["host"]
        printf "Other reads:           %d of %d matched\n", matched["other"], reads["other"]
        exit !(matched["host"] > 0.99 * reads["host"] && matched["other"] < 0.01 * reads["other"])
    }' report.tsv
