"""Times several ways to do the same work, each in a CUDA graph, in turns."""

import statistics
from collections.abc import Callable, Sequence

import torch

Launch = Callable[[], object]


def capture(launches: Sequence[Launch]) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # A first launch may compile, load and allocate.
        launches[0]()
        graph.capture_begin()
        for launch in launches:
            launch()
        graph.capture_end()
    torch.cuda.synchronize()
    return graph


def in_turns(sides: Sequence[Sequence[Launch]], rounds: int = 9) -> list[float]:
    """Returns the median microseconds of one launch for each side. A side's launches must read more than the L2 holds."""
    graphs = [capture(side) for side in sides]
    times: list[list[float]] = [[] for _ in sides]
    for lap in range(rounds):
        for side in ((lap + turn) % len(sides) for turn in range(len(sides))):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # The untimed replay keeps the GPU busy while the host queues the other.
            graphs[side].replay()
            start.record()
            graphs[side].replay()
            end.record()
            end.synchronize()
            times[side].append(1e3 * start.elapsed_time(end) / len(sides[side]))
    return [statistics.median(it) for it in times]
