"""Turns the JSON of `warploom bench` into the tables and the chart of docs/performance.md.

Run it as `python benchmarks/report.py bench.json docs/scoreboard.svg`; the tables are printed.
"""

import json
import sys
from math import log
from pathlib import Path
from statistics import geometric_mean
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

FIGURES = {"burst": "#1f5fbf", "sustained": "#d9770b"}
TICKS = (0.5, 0.6, 0.7, 0.8, 1, 1.25, 1.5, 2, 3, 4.5)
WIDTH, LEFT, TOP, ROW = 800, 150, 50, 30


def by_class(report):
    classes = {}
    for row in report["rows"]:
        if "burst" in row:
            classes.setdefault(row["class"], []).append(row)
    return classes


def speeds(rows, figure):
    return [row[figure]["speed"] for row in rows if figure in row]


def print_table(headings, lines):
    for cells in (headings, ["---"] + ["---:"] * (len(headings) - 1), *lines):
        print("| " + " | ".join(cells) + " |")
    print()


def timed_figures(classes):
    return [x for x in FIGURES if any(speeds(rows, x) for rows in classes.values())]


def print_tables(classes):
    figures = timed_figures(classes)

    def summary(rows):
        found = [speeds(rows, figure) for figure in figures]
        return [f"{of(own):.2f}" if own else "" for own in found for of in (geometric_mean, min)]

    def detail(row):
        rate = row["flops"] / row["burst"]["us"] / 1e6
        ratios = [f"{row[figure]['speed']:.3f}" if figure in row else "" for figure in figures]
        return [
            f"{row['class']}: {row['name']}",
            f"{row['burst']['us']:.1f}",
            f"{rate:.0f}" if rate else "",
            *ratios,
        ]

    print_table(
        ["Class", *[x for figure in figures for x in (f"{figure.title()} mean", "Worst")]],
        [[name, *summary(rows)] for name, rows in classes.items()],
    )
    print_table(
        ["Row", "µs", "TFLOP/s", *map(str.title, figures)],
        [detail(row) for rows in classes.values() for row in rows],
    )


def print_steps(report):
    def detail(row):
        step, memory = row["step"], row["memory"]
        return [
            f"{row['class']}: {row['name']}",
            row["peer"],
            f"{step['us'] / 1e3:.2f}",
            f"{step['speed']:.3f}",
            *[f"{memory[whose] / 2**20:.0f}" for whose in ("bytes", "peer_bytes", "eager_bytes")],
        ]

    if lines := [detail(row) for row in report["rows"] if "step" in row]:
        print_table(["Step", "Peer", "ms", "Speed", "Peak MiB", "Peer's", "Eager's"], lines)


def print_notes(report):
    if not report.get("method", {}).get("kernel_between_calls"):
        print("These calls were timed back to back, with no other kernel between them.")
    for row in report["rows"]:
        if not row["right"]:
            print(f"Not timed: {row['class']}: {row['name']}. {row.get('failure', 'It is wrong.')}")


def chart(classes, card):
    bottom = TOP + ROW * len(classes)
    size = {"width": str(WIDTH), "height": str(bottom + 30), "font-size": "13"}
    svg = Element("svg", size | {"font-family": "sans-serif"}, xmlns="http://www.w3.org/2000/svg")

    def add(tag, text=None, **attributes):
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(svg, tag, named).text = text

    def across(speed):
        speed = min(max(speed, TICKS[0]), TICKS[-1])  # A row beyond the axis is drawn at its end.
        return round(LEFT + (WIDTH - LEFT - 30) * log(speed / TICKS[0], TICKS[-1] / TICKS[0]), 1)

    add("rect", width="100%", height="100%", fill="white")
    add("text", f"The peer's time over ours, {card}. Right of 1 is faster.", x=LEFT, y=25)
    for index, figure in enumerate(timed_figures(classes)):
        add("circle", cx=WIDTH - 170 + 65 * index, cy=21, r=4, fill=FIGURES[figure])
        add("text", figure, x=WIDTH - 162 + 65 * index, y=25)
    for tick in TICKS:
        x = across(tick)
        add("line", x1=x, x2=x, y1=TOP - 10, y2=bottom, stroke="black" if tick == 1 else "#ddd")
        add("text", f"{tick:g}", x=x, y=bottom + 18, text_anchor="middle")
    for index, (name, rows) in enumerate(classes.items()):
        y = TOP + ROW * index + 10
        add("text", name, x=LEFT - 10, y=y + 4, text_anchor="end")
        for offset, (figure, colour) in zip((-4, 4), FIGURES.items()):
            for speed in speeds(rows, figure):
                add("circle", cx=across(speed), cy=y + offset, r=3.5, fill=colour, opacity=0.7)
    indent(svg)
    return ElementTree(svg)


if __name__ == "__main__":
    source, picture = sys.argv[1:]
    report = json.loads(Path(source).read_text("utf-8"))
    print_steps(report)
    print_tables(by_class(report))
    print_notes(report)
    chart(by_class(report), report["card"]["name"]).write(picture, "unicode")
