"""Times ctc_loss, unique, batch_norm, unfold and fold on the CPU beside PyTorch, on every core.

The shapes and the checks are those of ops.py. It fails if a result is wrong or a row loses.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import geometric_mean

import report
import torch
from cases import FAMILIES
from timing import measure_on_cpu

from ops import SLOWEST_ALLOWED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "families", nargs="*", default=["ctc_loss", "unique", "batch_norm", "unfold"]
    )
    workloads = json.loads((Path(__file__).parent / "workloads.json").read_text())
    torch.manual_seed(0)
    rows = []
    for family in parser.parse_args().families:
        for shape in workloads[family]:
            for case in FAMILIES[family]({**shape, "device": "cpu"}):
                rows.append(row := measure_on_cpu(case))
                print(
                    f"{case.work}, {report.describe(shape)}:",
                    f"{row['tenon_us']:,.0f} µs, {report.speed_up(row):.2f}x",
                    flush=True,
                )
    speed_ups = {
        work: list(map(report.speed_up, group))
        for work, group in {**report.by_work(rows), "**All**": rows}.items()
    }
    lines = [
        [work, f"{geometric_mean(each):.2f}x", f"{min(each):.2f}x"]
        for work, each in speed_ups.items()
    ]
    print(
        f"\nPyTorch {torch.__version__}\n\n"
        + report.markdown(["Work", "Speed-up", "Worst row"], lines)
    )
    sys.exit(min(speed_ups["**All**"]) < SLOWEST_ALLOWED)


if __name__ == "__main__":
    main()
