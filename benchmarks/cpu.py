"""The CPU back end alone, for a machine with no GPU. The `files` suite times it beside the GPU."""

from benchmarks.files import cpu_rate, cpu_table


def run(setup):
    return cpu_rate(setup)


def tables(results):
    return {"cpu-alone": cpu_table(results)}
