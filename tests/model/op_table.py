"""Writes the table of docs/onnx-ops.md from the reader's own tables. --check only compares."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/onnx-ops.md"
HEAD = "| Family | Types |\n|---|---|\n"
TITLES = {"microsoft": "`com.microsoft`", "math": "Elementwise ops and products"}


def row_of(source: Path) -> str:
    family = source.stem.removesuffix("_ops")
    table = source.read_text().partition(f"const tn_onnx_op tn_{family}_ops[]")[2]
    found = re.findall(r'^ +\{"(\w+)", +(\d+), ', table, re.M)
    types = (name if family == "microsoft" else f"{name}&nbsp;({since})" for name, since in found)
    return f"| {TITLES.get(family, family.capitalize())} | {', '.join(types)} |\n"


def main() -> None:
    sources = sorted(
        ROOT.glob("model/onnx/*_ops.c"), key=lambda path: ("microsoft" in path.name, path)
    )
    old = PAGE.read_text()
    start = old.index(HEAD) + len(HEAD)
    new = old[:start] + "".join(map(row_of, sources)) + old[old.index("\n## ", start - 1) :]
    if "--check" not in sys.argv:
        PAGE.write_text(new)
    elif new != old:
        sys.exit("docs/onnx-ops.md is out of date; run tests/model/op_table.py")


if __name__ == "__main__":
    main()
