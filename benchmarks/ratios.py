"""How the benchmarks report a set of ratios."""

from statistics import geometric_mean


def summarise(ratios):
    """Takes lists of a ratio and its shape, by what was measured."""
    for key, own in ratios.items():
        mean, (worst, shape) = geometric_mean(ratio for ratio, _ in own), min(own)
        print(f"{key}: {mean:.3f} over {len(own)}; worst {worst:.3f} at {shape}")
