"""Runs examples/server."""

from contextlib import AbstractContextManager
from typing import Any

from safetensors.numpy import load_file
from servers import Server, running

LINES = load_file("examples/digits/data/lines.safetensors")
PLUGIN = "examples/custom_op/libbias_gelu.so"


def digits_request(pixels: Any, **more: Any) -> dict[str, Any]:
    image = {"name": "image", "datatype": "UINT8", "shape": pixels.shape, "data": pixels.tolist()}
    return {"inputs": [image], **more}


def serving(*flags: Any, device: str = "cpu") -> AbstractContextManager[Server]:
    return running("examples/server/server", *flags, *(["--cpu"] if device == "cpu" else []))
