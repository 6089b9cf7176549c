"""Prints an unpacked package's ABI: abi.py PREFIX [LIST]. It needs clang on PATH.

That is its exported symbols with their types, its constants, and the layout of each public struct.
With a LIST, it rewrites that file instead, unless a program built against it would break
and TENON_ABI_VERSION is the same.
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


def sizes_of(lines: list[str]) -> dict[str, int]:
    matches = (re.fullmatch(r"(.*): sizeof=(\d+)", line) for line in lines)
    return {match[1]: int(match[2]) for match in matches if match}


def breaks(old: list[str], new: list[str]) -> Iterator[str]:
    """Lines may be added, and a struct that begins with its size may grow past its old end."""
    if any(line.startswith("TENON_ABI_VERSION") and line not in new for line in old):
        return
    old_sizes, new_sizes = sizes_of(old), sizes_of(new)
    grown = {
        f"{name}: sizeof={size}"
        for name, size in old_sizes.items()
        if f"{name} at 0: size_t struct_size" in old and new_sizes.get(name, 0) > size
    }
    yield from (f"changed or gone: {line}" for line in old if line not in {*new, *grown})
    for line in new:
        field = re.match(r"(.*) at (\d+): ", line)
        # An older program leaves anything at all in its padding, and struct_size cannot tell.
        if field and line not in old and int(field[2]) < old_sizes.get(field[1], 0):
            yield f"within the struct's old size: {line}"


def main(prefix: str, listing: str | None = None) -> None:
    found = list(dict.fromkeys(describe(Path(prefix))))
    if listing is None:
        print("\n".join(found))
    elif faults := list(breaks(Path(listing).read_text().splitlines(), found)):
        sys.exit("\n".join(["This would break programs built against the last release:", *faults]))
    else:
        Path(listing).write_text("\n".join(found) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
