"""Made-up runs with plausible figures, for the tests of everything that reads results."""

import math
import random

from tilemark.suite.records import ResultsWriter

# Start-up time in microseconds, and GB/s.
OURS = {
    "auto": (2.0, 800),
    "low_latency": (2.0, 150),
    "low_latency_two_shot": (2.8, 260),
    "one_shot_push": (3.4, 380),
    "one_shot_pull": (3.6, 420),
    "two_shot_push": (4.0, 800),
    "two_shot_pull": (4.6, 740),
    "two_shot_staged": (5.5, 480),
    "nvls_one_shot_push": (3.9, 450),
    "nvls_one_shot_pull": (3.3, 500),
    "nvls_two_shot_push": (5.0, 900),
    "nvls_two_shot_pull": (5.6, 840),
    "ring": (9.0, 600),
    "halving_doubling": (7.0, 540),
    "hierarchical": (12.0, 400),
}
BASELINES = {
    "nccl": (8.0, 620),
    "torch_one_shot": (3.9, 330),
    "torch_two_shot": (6.0, 560),
    "nvshmem": (8.7, 2.4),
    "mpi": (30.0, 5),
}
RECIPES = {"tensorwise": 0.037, "rowwise": 0.036, "block_1x128_128x128": 0.034, "mxfp4": 0.16}
SHAPES = ((1, 4096, 4096), (16, 8192, 8192), (128, 7168, 16384), (4096, 4096, 4096))


def timed(benchmark, variant, median_us, *, spread=0.01, **fields):
    return {
        "benchmark": benchmark,
        "variant": variant,
        "baseline": variant in (*BASELINES, "cublaslt", "bf16"),
        "ranks": 2,
        "status": "ok",
        "timing": "gpu",
        "median_us": median_us,
        "samples_us": [median_us * math.exp(spread * step / 4) for step in range(-7, 8)],
        **fields,
    }


def allreduce(variant, size_bytes, median_us, **fields):
    algbw, ranks = size_bytes / median_us / 1000, fields.get("ranks", 2)
    setting = {"dtype": "fp32", "op": "sum", "in_place": False, "memory": "symmetric"}
    rates = {"algbw_gbps": algbw, "busbw_gbps": algbw * 2 * (ranks - 1) / ranks}
    return timed("allreduce", variant, median_us, size_bytes=size_bytes, **setting | rates | fields)


def untimed(case, status, reason):
    speeds = ("median_us", "samples_us", "algbw_gbps", "busbw_gbps", "tflops")
    return {name: value for name, value in case.items() if name not in speeds} | {"status": status, "reason": reason}


def sweep(variants=("low_latency", "two_shot_push", "nccl"), powers=(10, 16, 22, 28), scale=1.0, **fields):
    return [
        allreduce(variant, size, scale * (start + size / rate / 1000), limit_us=size / 1e6, **fields)
        for size in (1 << power for power in powers)
        for variant in variants
        for start, rate in [(OURS | BASELINES)[variant]]
    ]


def gemms(recipes=RECIPES, shapes=SHAPES, **fields):
    noise = random.Random(1)
    cases = []
    for recipe, error in recipes.items():
        for m, n, k in shapes:
            for variant, share in (("auto", 0.8), ("persistent", 0.7), ("cublaslt", 0.7), ("bf16", 0.85)):
                width = 2 if variant == "bf16" else 1
                work, traffic, peak = 2 * m * n * k, width * (m + n) * k + 2 * m * n, 1600 / width
                time = (2 + max(work / peak / 1e6, traffic / 4.2e6)) / share / noise.uniform(0.85, 1.1)
                rates = {"tflops": work / time / 1e6, "intensity": work / traffic, "peak_tflops": peak}
                rates |= {"copy_gbps": 4200, "recipe_error": 0.003 if variant == "bf16" else error}
                axes = {"recipe": recipe, "m": m, "n": n, "k": k, "data": "gaussian", "rank": 0}
                cases.append(timed("gemm", variant, time, **axes | rates | fields))
    return cases


def tiles(layouts=("row_major", "padded"), variants=("one_shot_pull", "two_shot_push"), extents=(16, 256)):
    setting = {"collective": "allreduce", "dtype": "bf16", "op": "sum"}
    return [
        timed("tile", variant, time, layout=layout, rows=rows, columns=columns, algbw_gbps=size / time / 1e3, **setting)
        for layout in layouts
        for variant in variants
        for rows in extents
        for columns in extents
        for size in [2 * rows * columns]
        for time in [OURS[variant][0] + size / OURS[variant][1] / 1000]
    ]


def pairs(ranks=2, powers=(12, 20, 28)):
    cases = []
    for source in range(ranks):
        for target in range(ranks):
            ends = {"source": source, "target": target, "ranks": ranks}
            rate = 2000 if source == target else 370 if source // 4 == target // 4 else 45
            for variant in ("copy",) if source == target else ("put", "get"):
                for size in (1 << power for power in powers):
                    time = 2 + size / rate / 1000
                    cases.append(timed("p2p", variant, time, size_bytes=size, gbps=size / time / 1000, **ends))
            if source != target:
                cases.append(timed("p2p", "signal", 1 + 100 / rate, size_bytes=8, **ends))
    return cases


def store(folder, cases, **header):
    """Write a run whose rank count and timing kind are those of its first case."""
    first = cases[0] if cases else {"ranks": 2, "timing": "gpu"}
    run = {
        "tilemark": "0.1.0",
        "command": ["tilemark", "run", "quick"],
        "ranks": first["ranks"],
        "timing": first["timing"],
        "versions": {"driver": "580.1"},
        "devices": [
            {"rank": rank, "host": "node1", "name": "Test GPU", "uuid": f"GPU-{rank}"} for rank in range(first["ranks"])
        ],
    }
    with ResultsWriter(folder, run | header) as writer:
        for case in cases:
            writer.append(case)
    return folder
