"""Takes kernel traces beside a busy host while torch.profiler starts and stops: [TRACES]."""

import ctypes
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

SOAK = ctypes.CDLL(str(Path(__file__).with_name("libtrace_soak.so")))
SOAK.trace_soak_run.restype = ctypes.c_char_p


@contextmanager
def hosts_captures_paused() -> Iterator[None]:
    """The profiler waits for the device, which would break them with or without Tenon."""
    SOAK.trace_soak_pause_captures(True)
    try:
        yield
    finally:
        SOAK.trace_soak_pause_captures(False)


def profile_once(x: torch.Tensor) -> None:
    profiler = profile(activities=[ProfilerActivity.CUDA])
    with hosts_captures_paused():
        profiler.start()
    total = (x + 1).sum().item()
    time.sleep(0.02)
    with hosts_captures_paused():
        profiler.stop()
    assert total == 2 * x.numel()


def main(traces: str = "100000") -> None:
    x = torch.ones(1000, device="cuda")
    profiles = 0
    with ThreadPoolExecutor(1) as pool:
        soak = pool.submit(SOAK.trace_soak_run, int(traces))
        while not soak.done():
            time.sleep(0.2)
            profile_once(x)
            profiles += 1
    if soak.result():
        sys.exit(soak.result().decode())
    print(f"{traces} kernel traces were clean, beside {profiles} runs of torch.profiler")


if __name__ == "__main__":
    main(*sys.argv[1:])
