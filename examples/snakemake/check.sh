#!/usr/bin/env bash
# Run the workflow on small simulated files, and check its reads. Arguments go to Snakemake.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

simulate() { python "$here/../simulate.py" "$@" --error-rate 0 >/dev/null; }
simulate host --bases 50000 --reads 1000 --host-fraction 0.7
simulate phix --bases 5386 --reads 200 --host-fraction 0.5 --seed 3
simulate virus --bases 3000 --reads 0 --seed 2
cp host/reads.fq.gz host/mates.fq.gz
printf '%s\n' sample,fastq_1,fastq_2 'saliva (1),host/reads.fq.gz,host/mates.fq.gz' \
    control,phix/reads.fq.gz, >plate.csv

snakemake --snakefile "$here/Snakefile" --configfile "$here/config.yaml" --cores 2 "$@" --quiet rules progress ||
    { tail results/logs/*/*; exit 1; }

diff results/summary.tsv <(tr , '\t' <<END
sample,records,matched_records,unmatched_records,matched_host,matched_phix
saliva (1),2000,1400,600,1400,0
control,200,100,100,0,100
END
)
diff <(gzip -dc "results/samples/saliva (1)/saliva (1).unmatched_2.fastq.gz") \
    <(gzip -dc host/mates.fq.gz | grep --no-group-separator -A 3 '^@other')
echo "The workflow gave the expected reads and summary."
