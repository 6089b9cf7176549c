"""Times one case: Tenon, its peers and the floor, in turn and in the same way."""

import ctypes
import functools
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from cases import Case

import tenon

Row = dict[str, Any]
WARM_UPS = 2
# The GPU spins for this long before each run, so that the host has queued the run by its start.
HEAD_START_CYCLES = 150_000
CPU_SECONDS, FEWEST_CPU_TURNS, MOST_CPU_TURNS = 1, 3, 101


class RequestStats(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("struct_size", "live_bytes", "peak_bytes")]


@functools.cache
def cache_flusher() -> torch.Tensor:
    size = 4 * torch.cuda.get_device_properties().L2_cache_size
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def median_us(
    run: Callable[[], Any], repeats: int, reset: Callable[[], None] = lambda: None
) -> float:
    events = [
        [torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(WARM_UPS + repeats)
    ]
    stream = torch.cuda.current_stream()
    for start, end in events:
        end.record(stream)  # PyTorch creates an event when it is first recorded.
        cache_flusher().zero_()
        torch.cuda._sleep(HEAD_START_CYCLES)
        start.record(stream)
        result = run()
        end.record(stream)
        del result
        reset()
    torch.cuda.synchronize()
    return 1000 * float(
        statistics.median(start.elapsed_time(end) for start, end in events[WARM_UPS:])
    )


def medians_in_turn(runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """In µs, for work on the CPU. Taking turns shares out a machine's noise."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    end = time.perf_counter() + CPU_SECONDS
    for turn in range(MOST_CPU_TURNS):
        if turn >= FEWEST_CPU_TURNS and time.perf_counter() > end:
            break
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: 1e6 * statistics.median(each) for name, each in times.items()}


def measure_on_cpu(case: Case) -> Row:
    with ExitStack() as cleanup:
        call = tenon.Prepared(cleanup, case.op, case.inputs, case.attributes)
        tenon.check(call.run())
        case.check(call.results())

        def run() -> None:
            call.release()
            tenon.check(call.run())

        # Not in turn, because PyTorch's idle threads spin for some milliseconds.
        times = medians_in_turn({"tenon_us": run}) | medians_in_turn(
            {"peer_us": case.peers["PyTorch"]}
        )
    return {"work": case.work, **times}


def peer_peak_bytes(run: Callable[[], Any]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return int(torch.cuda.max_memory_allocated() - before)


def measure(case: Case, repeats: int) -> Row:
    with ExitStack() as cleanup:
        call = tenon.Prepared(cleanup, case.op, case.inputs, case.attributes)
        tenon.check(call.run())
        results = call.results()
        stats = RequestStats(ctypes.sizeof(RequestStats))
        tenon.check(tenon.library().tenon_request_memory_stats(call.request, ctypes.byref(stats)))
        figures = case.check(results) or {}
        result_bytes = sum(result.nbytes for result in results)
        del results
        call.release()
        ours = median_us(lambda: tenon.check(call.run()), repeats, call.release)

    times = {name: median_us(run, repeats) for name, run in case.peers.items()}
    peer = min(times, key=lambda name: times[name])
    least = case.least_bytes or result_bytes + sum(x.nbytes for x in case.inputs if x is not None)
    source, target = (torch.empty(least // 2, dtype=torch.uint8, device="cuda") for _ in range(2))
    return {
        "work": case.work,
        "tenon_us": ours,
        "peer": peer,
        "peer_us": times[peer],
        "floor_us": median_us(lambda: target.copy_(source), repeats),
        "scratch_bytes": max(stats.peak_bytes - result_bytes, 0),
        "peer_scratch_bytes": max(
            peer_peak_bytes(next(iter(case.peers.values()))) - result_bytes, 0
        ),
        **figures,
    }
