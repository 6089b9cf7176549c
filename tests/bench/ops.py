"""Times Tenon's ops beside PyTorch, cuDNN, cuBLAS and a plain copy, once their results are checked.

`tests/gpu/run HOST bench_ops` runs it. docs/performance.md describes the method. It fails if a
result is wrong, or if a row loses to its peer by more than the timing's noise.
"""

import argparse
import json
import sys
from itertools import pairwise
from pathlib import Path

import report
import sweep
import torch
from cases import FAMILIES, Shape
from timing import Row, measure

REPEATS = 21
SLOWEST_ALLOWED = 0.95
# A larger shape that is this much further from both its peer and its floor has met a cliff.
CLIFF = 1.5


def measure_all(family: str, shapes: list[Shape], wrong: list[str]) -> list[Row]:
    rows = []
    for shape in shapes:
        for case in FAMILIES[family]({**shape, "device": "cuda"}):
            try:
                rows.append({**measure(case, REPEATS), "shape": shape})
            except AssertionError as error:
                wrong.append(f"WRONG: {case.work}, {report.describe(shape)}: {error}")
    return rows


def cliffs(rows: list[Row]) -> list[Row]:
    def fell(before: Row, after: Row, against: str) -> bool:
        return bool(
            after["tenon_us"] / after[against] > CLIFF * before["tenon_us"] / before[against]
        )

    return [
        after
        for group in report.by_work(rows).values()
        for before, after in pairwise(group)
        if fell(before, after, "peer_us") and fell(before, after, "floor_us")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"by default, all of {', '.join(FAMILIES)}")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--sweep", type=int, metavar="STEPS", help="look for cliffs instead")
    instead.add_argument("--products", type=int, metavar="COUNT", help="time random ones instead")
    instead.add_argument("--norms", type=int, metavar="COUNT", help="the same for batch norm")
    parser.add_argument("--out", type=Path, default=Path("."), help="the folder to write into")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"unknown family {unknown.pop()}")
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = False
    if arguments.sweep:
        name, series = "sweep", list(sweep.series(arguments.sweep))
    elif arguments.products:
        name, series = "products", [("sgemm", sweep.random_products(arguments.products))]
    elif arguments.norms:
        name, series = "norms", [("batch_norm", sweep.random_norms(arguments.norms))]
    else:
        workloads = json.loads((Path(__file__).parent / "workloads.json").read_text())
        name, series = "performance", list(workloads.items())
    rows: list[Row] = []
    fallen: list[Row] = []
    wrong: list[str] = []
    for family, shapes in series:
        if family in (arguments.families or FAMILIES):
            measured = measure_all(family, shapes, wrong)
            rows += measured
            fallen += cliffs(measured) if arguments.sweep else []

    setup = (
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__.partition('+')[0]}, "
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    )
    slower = [row for row in rows if report.speed_up(row) < SLOWEST_ALLOWED]
    overview = f"{setup}\n\n{report.summary(rows)}"
    for title, listed in (("Slower than a peer", slower), ("Cliffs", fallen)):
        overview += f"\n{title}:\n\n{report.table(listed)}" if listed else ""
    stem = arguments.out / name
    stem.with_suffix(".md").write_text(f"{overview}\n{report.table(rows)}")
    stem.with_suffix(".json").write_text(json.dumps({"setup": setup, "rows": rows}, indent=1))
    if name == "performance":
        report.chart(rows, setup, stem.with_suffix(".svg"))
    print(overview)
    losses = [f"{len(slower)} of {len(rows)} rows are under {SLOWEST_ALLOWED}x their peer"]
    sys.exit("\n".join(wrong + (losses if slower else [])) or None)


if __name__ == "__main__":
    main()
