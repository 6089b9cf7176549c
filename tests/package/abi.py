"""Prints an unpacked package's ABI: abi.py PREFIX. It needs clang on PATH.

That is its exported symbols with their types, its constants, and the layout of each public struct.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def describe(prefix: Path) -> Iterator[str]:
    def clang(*flags: str) -> str:
        return output_of(
            "clang", "-I", prefix / "include", *flags, prefix / "include/tenon/tenon.h"
        )

    declarations = json.loads(clang("-fsyntax-only", "-Xclang", "-ast-dump=json"))["inner"]
    types = {d["name"]: d["type"]["qualType"] for d in declarations if d["kind"] == "FunctionDecl"}
    for line in output_of(
        "nm", "--dynamic", "--defined-only", prefix / "lib/libtenon.so"
    ).splitlines():
        symbol = line.split()[-1]
        yield f"{symbol}: {types.get(symbol, 'NOT IN THE HEADERS')}"
    for declaration in declarations:
        if declaration["kind"] == "EnumDecl" and declaration.get("name", "").startswith("tenon_"):
            for constant in declaration["inner"]:
                yield f"{constant['name']} = {constant['inner'][0]['value']}"
    yield from sorted(
        re.findall(r"(?<=#define )TENON_(?:MAX_\w+|\w+_SIZE|ABI_\w+) .*", clang("-E", "-dM"))
    )

    layouts = clang("-fsyntax-only", "-Xclang", "-fdump-record-layouts-complete")
    pattern = r"0 \| ((?:struct|union) tenon_\w+)\n(.*?)\[(sizeof=\d+)"
    for name, fields, size in re.findall(pattern, layouts, re.S):
        # Only its own fields, and not those of the structs inside it.
        for offset, field in re.findall(r"(\d+) \|   (\S.*)", fields):
            yield f"{name} at {offset}: {re.sub(r'::[(]unnamed .*[)]', '', field)}"
        yield f"{name}: {size}"


if __name__ == "__main__":
    print("\n".join(dict.fromkeys(describe(Path(sys.argv[1])))))
