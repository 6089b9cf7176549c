"""Writes small models and arrays for the fuzzers to start from: write_seeds.py FOLDER"""

import sys
from pathlib import Path
from typing import Any

import control_test
import lowerings_test
import numpy as np
import passes_test

STRUCTURES = [
    (control_test.GROWING,),
    (control_test.ENDLESS,),
    (control_test.BRANCHING,),
    (control_test.SCANNING,),
    (control_test.SPLITTING,),
    (
        control_test.CALL,
        *control_test.DOUBLING[:2],
        "f2 <a: int = 0> (x) => (y) { y = Softmax<axis: int = @a>(x) }",
    ),
]


def models() -> list[bytes]:
    tests: list[Any] = [control_test, lowerings_test, passes_test]
    made = [tests[0].parse(*parts) for parts in STRUCTURES]
    for seed in range(8):
        for make, *_ in tests[1].CASES:
            outputs = make(dice := tests[1].Dice(seed))
            first = outputs if isinstance(outputs, str) else outputs[0]
            made.append(dice.g.model(first).SerializeToString())
        for kind in ("gelu", "layer_norm", "attention", "bias", "view"):
            w, shape = tests[2].Writer(seed), [2, 3, 4]
            y, _ = getattr(w, kind)(w.g.input(w.normal(*shape), shape), shape)
            made.append(w.g.model(w.g.Relu(w.g.Add(y, y))).SerializeToString())
    return made


def main(folder: Path) -> None:
    for kind in ("models", "npy"):
        (folder / kind).mkdir(parents=True)
    for index, model in enumerate(models()):
        (folder / "models" / str(index)).write_bytes(model)
    for index, dtype in enumerate(("<f4", ">i8", "?", "<f2", "<U1", "u1")):
        array = np.zeros([2, 0, 3, 1, 2][index:], dtype, "F" if index % 2 else "C")
        with (folder / "npy" / str(index)).open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + index % 3, 0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
