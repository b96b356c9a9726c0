"""Checks and times contestants, so that one that fails does not cost the others their results."""

import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import torch
from torch_harness import Calls, time_calls

Result = TypeVar("Result")


class Failures:
    """Runs steps that may fail, and lists the failures that leave a figure incomplete."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def attempt(
        self, what: str, step: Callable[..., Result], *arguments: Any, **keywords: Any
    ) -> Result | None:
        """Returns what `step` returns for the arguments, or None if it fails."""
        result = result_or_none(what, step, *arguments, **keywords)
        if result is None:
            self.messages.append(what)
        return result

    def exit_if_any(self) -> None:
        if self.messages:
            listed = "".join(f"\n    {message}" for message in self.messages)
            sys.exit(f"The figures above are incomplete, because these failed:{listed}")


def result_or_none(
    what: str, step: Callable[..., Result], *arguments: Any, **keywords: Any
) -> Result | None:
    """Prints the error if `step` fails. If one of its kernels faults, this ends the process."""
    try:
        result = step(*arguments, **keywords)
    except Exception:
        print(f"FAILED: {what}\n{traceback.format_exc(limit=-3)}", flush=True)
        result = None
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        sys.exit(
            f"{what} faulted, so this process cannot use the GPU again. If that is a peer, "
            f"--without leaves it out.\n{error}"
        )
    return result


def checked_error(
    call: Callable[[], torch.Tensor | None],
    d: torch.Tensor,
    expected: torch.Tensor,
    tolerance: float,
) -> float:
    """Runs a call, and returns the norm of its error over the norm of `expected`.

    Each row has to be within the tolerance by itself, since among thousands of right rows a wrong
    one would hardly show.
    """
    d.fill_(torch.nan)
    result = call()
    difference = (d if result is None else result) - expected
    worst_row = (difference.norm(dim=1) / expected.norm(dim=1)).max().item()
    if not worst_row < tolerance:  # NaN fails this too.
        raise ValueError(f"a row is wrong by {worst_row:.3g}, and {tolerance:g} is allowed")
    return (difference.norm() / expected.norm()).item()


class Race:
    """The calls that give the right result for one problem. Ours is the one named "ours"."""

    def __init__(self, problem: str, failures: Failures) -> None:
        self.problem = problem
        self.failures = failures
        self.calls: Calls = {}
        self.errors: dict[str, float] = {}

    def enter(
        self,
        contestant: str,
        make_calls: Callable[[], Calls],
        d: torch.Tensor,
        expected: torch.Tensor,
        tolerance: float,
    ) -> None:
        """Checks a contestant's calls, each of which either writes `d` or returns its result.

        A peer may have several calls, such as one for each schedule. It counts as a failure only if
        none of them is right.
        """
        what = f"{contestant} on {self.problem}"
        calls = result_or_none(what, make_calls) or {}
        for name, call in calls.items():
            check = (checked_error, call, d, expected, tolerance)
            error = result_or_none(f"{name} on {self.problem}", *check)
            if error is not None:
                self.calls[name] = call
                self.errors[name] = error
        if self.calls.keys().isdisjoint(calls):
            self.failures.messages.append(what)

    def run(
        self, peers: Collection[str], estimate_us: float | None = None, launches: int | None = None
    ) -> list[dict[str, Any]]:
        """Times the calls back to back and apart, and returns a row for each spacing.

        A row has the time and the error of every call. If ours and a peer's were right, it also has
        the ratio to the fastest call whose name starts with one of `peers`. The other arguments are
        those of `time_calls`.
        """
        if not self.calls:
            return []
        rows = []
        for apart in (False, True):
            times = time_calls(self.calls, estimate_us, apart, launches=launches)
            row = {"apart": apart, "times": times, "errors": self.errors}
            peer_calls = [name for name in times if name.startswith(tuple(peers))]
            if "ours" in times and peer_calls:
                peer = min(peer_calls, key=times.get)
                row |= {"peer": peer, "ratio": times[peer] / times["ours"]}
            rows.append(row)
        return rows

    def error_ratio(self, peer: str) -> dict[str, float]:
        """Returns a row's field for our error over the least of the peer's, if both are known."""
        peer_errors = [error for name, error in self.errors.items() if name.startswith(peer)]
        if "ours" not in self.errors or not peer_errors:
            return {}
        return {"error_ratio": self.errors["ours"] / min(peer_errors)}


def describe_times(row: dict[str, Any]) -> str:
    """Gives our time and the fastest peer's, or every time if the row has no ratio."""
    times = row["times"]
    if "ratio" not in row:
        return "; ".join(f"{name} {us:.1f} us" for name, us in times.items())
    return f"{times['ours']:.1f} us; {row['peer']} {times[row['peer']]:.1f}: {row['ratio']:.3f}"
