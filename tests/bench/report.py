"""The benchmark's rows as Markdown tables and as a chart."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]


def describe(shape: dict[str, Any]) -> str:
    def word(key: str, value: Any) -> str:
        if isinstance(value, list):
            value = "x".join(map(str, value))
        if value is True:
            return key
        return str(value) if key in ("shape", "dtype", "fill") else f"{key} {value}"

    return ", ".join(word(*item) for item in shape.items())


def speed_up(row: Row) -> float:
    return float(row["peer_us"] / row["tenon_us"])


def by_work(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["work"]].append(row)
    return groups


def markdown(header: list[str], lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *lines])


def table(rows: list[Row]) -> str:
    header = [
        "Work",
        "Shape",
        "Tenon µs",
        "Peer µs",
        "Speed-up",
        "Floor µs",
        "Scratch MiB",
        "PyTorch's",
    ]
    lines = [
        [
            row["work"],
            describe(row["shape"]),
            f"{row['tenon_us']:.1f}",
            f"{row['peer_us']:.1f} {row['peer']}",
            f"{speed_up(row):.2f}x",
            f"{row['floor_us']:.1f}",
            f"{row['scratch_bytes'] / 2**20:.2f}",
            f"{row['peer_scratch_bytes'] / 2**20:.2f}",
        ]
        for group in by_work(rows).values()
        for row in group
    ]
    return markdown(header, lines)


def summary(rows: list[Row]) -> str:
    lines = [
        [
            work,
            f"{geometric_mean(map(speed_up, group)):.2f}x",
            f"{min(map(speed_up, group)):.2f}x",
            f"{geometric_mean(row['tenon_us'] / row['floor_us'] for row in group):.2f}x",
        ]
        for work, group in by_work(rows).items()
    ]
    return markdown(["Work", "Speed-up", "Worst row", "Time over the floor"], lines)


def chart(rows: list[Row], title: str, path: Path) -> None:
    from matplotlib import pyplot  # Only the chart needs it.

    groups = by_work(rows)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tenon", "font.size": 10})
    figure, axes = pyplot.subplots(figsize=(8, 4.2), layout="constrained")
    for place, group in enumerate(groups.values()):
        each = [speed_up(row) for row in group]
        mean = geometric_mean(each)
        axes.barh(place, mean - 1, left=1, height=0.62, color="#9cc3e6")
        axes.plot(each, [place] * len(each), "o", markersize=3.5, color="#1f4e79")
        axes.text(1.01, place, f"{mean:.1f}x", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}x")
    axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed-up over the fastest peer. Dots are shapes; bars are geometric means.")
    axes.set_title(title, fontsize=10)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
