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


def summarise_errors(ratios: dict[str, list[tuple[float, str]]]) -> None:
    """Does the same for ratios of our error to a peer's, of which the largest is the worst."""
    for key, results in ratios.items():
        mean = geometric_mean(ratio for ratio, _ in results)
        worst, shape = max(results)
        print(f"{key}: {mean:.3f} over {len(results)}; worst {worst:.3f} at {shape}")
