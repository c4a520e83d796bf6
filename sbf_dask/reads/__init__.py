"""Reading FASTA and FASTQ: bytes from files, chunks from bytes, records from chunks."""
