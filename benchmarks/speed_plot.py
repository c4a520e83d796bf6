"""Our rates beside the peers' and the hardware's limits."""

from benchmarks.kernels import limits

NEEDS = ("everyday", "kernels", "peer")


def _bars(axes, title, groups):
    """`groups` maps each job to its rates by tool."""
    colours = {"Limit": "#c8c8c8", "sbf-dask": "#1f6fb2", "Deacon": "#4f9a5c"}
    row, middles, shown = 0, [], set()
    for rates in groups.values():
        middles.append(row + (len(rates) - 1) / 2)
        for tool, rate in rates.items():
            colour, label = colours.get(tool, "#d9822b"), "_" * (tool in shown) + tool
            axes.bar_label(axes.barh(row, rate, color=colour, label=label), fmt="%.3g", padding=3)
            shown.add(tool)
            row += 1
        row += 0.7
    axes.set_yticks(middles, groups)
    axes.set_title(title, loc="left")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="best")


def plot(results, folder):
    from matplotlib.figure import Figure

    large, everyday, peer = results["kernels"]["large"], results["everyday"], results["peer"]

    def compared(limit, ours, peer_key):
        rates = {"Limit": limit, "sbf-dask": ours, peer["name"]: peer.get(peer_key)}
        return {tool: rate for tool, rate in rates.items() if rate}

    kernels = {
        f"{job.capitalize()},\n{label}": compared(
            limits(large, name)[job], large[name][job], name == "m16_forward" and f"{job}_large"
        )
        for job in ("insert", "query")
        for name, label in (("m16_forward", "m=16, one strand"), ("default", "our defaults"))
    }
    jobs = {
        label: {"sbf-dask": everyday["gpu"][name], "Deacon": everyday["deacon"][name]}
        for name, label in (
            ("paired", "Paired gzip\nto gzip"),
            ("gzip", "One gzip file,\nsummary"),
            ("plain_pairs", "Plain pairs,\nsummary"),
        )
    }
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    _bars(left, "Files, Gbase/s", jobs)
    _bars(right, "Kernels, large workload, G k-mers/s", kernels)
    figure.savefig(folder / "speed.png", dpi=110)
