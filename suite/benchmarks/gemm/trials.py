"""Short timed trials on a GPU, for choosing a baseline's setting and for measuring the card's ceilings."""

from collections.abc import Callable, Sequence
from statistics import median

from tilemark.kernels.gemm.recipes import ceil_div
from tilemark.kernels.runtime.device import Device

_ROUNDS = 3
# Shorter graphs would mostly measure their own launch.
_SHORTEST_TRIAL_US = 200
_MOST_CALLS = 64


def trial_us(device: Device, rotations: Sequence[Sequence[Callable[[], None]]]) -> list[float]:
    """The median time of one call for each rotation of calls. They take turns, so that drift reaches all alike."""
    cuda = device.xp.cuda
    device.synchronize()
    with cuda.Stream(non_blocking=True) as stream:
        start, end = cuda.Event(), cuda.Event()

        def timer(rotation: Sequence[Callable[[], None]], repeats: int) -> Callable[[], float]:
            stream.begin_capture()
            try:
                for call in list(rotation) * repeats:
                    call()
            finally:
                graph = stream.end_capture()
            graph.upload()

            def replay() -> float:
                start.record()
                graph.launch()
                end.record()
                end.synchronize()
                return 1000 * float(cuda.get_elapsed_time(start, end)) / (len(rotation) * repeats)

            return replay

        for rotation in rotations:
            # A library may load its kernel on the first call, which a capture must not see.
            rotation[0]()
        cycle = len(rotations[0])
        repeats = min(
            ceil_div(_SHORTEST_TRIAL_US, 1 + int(cycle * timer(rotations[0], 1)())), ceil_div(_MOST_CALLS, cycle)
        )
        timers = [timer(rotation, repeats) for rotation in rotations]
        rounds = [[replay() for replay in timers] for _ in range(_ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]
