# For the files of docs/tutorial.md. Paths start at the working directory.
samples: plate.csv # a sample sheet, or a sequencer's output folder
outdir: results

filters:
  host:
    references: [host/genome.fa]
    exclude: [virus/genome.fa]
    options: [--mask-low-complexity, --note, Simulated host]
  phix:
    references: [phix/genome.fa]

screen_options: [--keep, unmatched]
