"""Draws the speed-ups in `ranvier-bench --json` output, one row for each suite."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

BLUE = "#1f6fb2"
ORANGE = "#d9620f"


@dataclass(frozen=True)
class Row:
    """A suite's speed-ups: of each problem, and of its total time."""

    label: str
    speedups: list[float]
    total: float


def rows_of(report: dict[str, Any]) -> list[Row]:
    """The suites that were compared with a peer."""
    rows = []
    for suite in report["suites"]:
        summary = suite.get("summary", {})
        if summary.get("wrong"):
            raise ValueError(f"{suite['title']} has wrong results")
        if "total_speedup" in summary:
            label = "/".join(Path(suite["title"]).with_suffix("").parts[-2:])
            speedups = [result["speedup"] for result in suite["results"] if "speedup" in result]
            rows.append(Row(label, speedups, summary["total_speedup"]))
    if not rows:
        raise ValueError("no suite was compared with a peer")
    return rows


def title_of(report: dict[str, Any]) -> str:
    peers = " and ".join(f"{name} {version}" for name, version in report["peers"].items())
    threads = "one thread" if report["threads"] == 1 else f"{report['threads']} threads"
    cache = ", weights out of cache" if report["cold"] else ""
    return f"Ranvier's speed over {peers}\n{report['cpu']}, {report['isa']}, {threads}{cache}"


def draw(rows: list[Row], title: str) -> Figure:
    figure = Figure(figsize=(8, 1.5 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    axes.axvline(1, color="0.3", linewidth=1)
    axes.scatter(
        [speedup for row in rows for speedup in row.speedups],
        [place for place, row in enumerate(rows) for _ in row.speedups],
        color=BLUE,
        alpha=0.4,
        linewidths=0,
        label="one problem",
    )
    axes.scatter(
        [row.total for row in rows],
        places,
        color=ORANGE,
        marker="D",
        label="the suite's total time",
    )

    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.set_yticks(places, [row.label for row in rows], parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    totals = axes.secondary_yaxis("right")
    totals.set_yticks(places, [f"{row.total:.2f}x" for row in rows], color=ORANGE)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.set_title(title, fontsize=11)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the output of ranvier-bench --json")
    default = Path(__file__).parents[1] / "docs" / "speedup.svg"
    parser.add_argument("-o", "--output", type=Path, default=default, help="default: %(default)s")
    arguments = parser.parse_args()

    try:
        report = json.loads(arguments.results.read_bytes())
        figure = draw(rows_of(report), title_of(report))
        # With no date and no random ids, the same results give the same file.
        with matplotlib.rc_context({"svg.hashsalt": "ranvier", "svg.fonttype": "none"}):
            figure.savefig(arguments.output, metadata={"Date": None})
    except OSError as error:
        sys.exit(str(error))
    except ValueError as error:
        sys.exit(f"{arguments.results}: {error}")
    except (KeyError, TypeError):
        sys.exit(f"{arguments.results}: this is not the output of ranvier-bench --json")


if __name__ == "__main__":
    main()
