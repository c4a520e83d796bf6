"""Seeded runs that each draw a command, an input form, a worker count, a fault and a moment.

Each must end with the undisturbed result, or with the right status and one message, its older
outputs untouched, and nothing left behind.
"""

import json
import sys
import tempfile

from benchmarks.disturbances.faults import FAULTS
from benchmarks.disturbances.trials import Bench
from benchmarks.suite import table

RUNS = 500


def run(setup):
    rows = []
    with tempfile.TemporaryDirectory(dir=setup.folder) as folder:
        bench = Bench(folder, setup.backend)
        for seed in range(max(round(RUNS * setup.scale), 1)):
            rows.append(bench.run(seed))
            print(json.dumps(rows[-1]), file=sys.stderr)
    return summary(rows)


def summary(rows):
    def counts(rows):
        right = [row for row in rows if not row["wrong"]]
        return {
            "runs": len(rows),
            "too_late": sum(not row["was_in_time"] for row in rows),
            "undisturbed_result": sum(row["status"] == 0 for row in right),
            "clean_failure": sum(row["status"] != 0 for row in right),
            "wrong": len(rows) - len(right),
        }

    faults = {name: counts([row for row in rows if row["fault"] == name]) for name in FAULTS}
    return {
        "faults": {**faults, "All": counts(rows)},
        "runs_on_several_workers": sum(row["workers"] > 1 for row in rows),
        "most_seconds_after_a_signal": round(max(row["signal_seconds"] or 0 for row in rows), 1),
        "wrong": [row for row in rows if row["wrong"]],
    }


def tables(results):
    header = ["Fault", "Runs", "Of them, over before the fault"]
    header += ["Undisturbed result", "Clean failure", "Wrong"]
    rows = [[name, *counts.values()] for name, counts in results["faults"].items()]
    note = (
        f"{results['runs_on_several_workers']} runs had two or three workers. The slowest end "
        f"after a signal took {results['most_seconds_after_a_signal']} s."
    )
    return {"disturbances": f"{table(header, rows)}\n\n{note}"}
