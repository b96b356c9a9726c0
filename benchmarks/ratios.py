"""Prints the benchmarks' ratios. A ratio is the peer's time over ours."""

from statistics import geometric_mean


def spacing_name(apart):
    """Says whether an empty kernel came before each launch."""
    return "apart" if apart else "back to back"


def summarise(ratios):
    """Prints a line for each key of `ratios`, whose values are lists of a ratio and its shape."""
    for key, results in ratios.items():
        mean = geometric_mean(ratio for ratio, _ in results)
        worst, shape = min(results)
        print(f"{key}: {mean:.3f} over {len(results)}; worst {worst:.3f} at {shape}")
