"""Checks and times contestants, so that one that fails does not cost the others their results."""

import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import torch
from torch_harness import ROUNDS, Calls, graph_of

from aotgemm.measure import timing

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
    """The calls that give the right result for one problem. Ours is the one named "ours".

    A peer may have several calls, such as one for each schedule. A call that is wrong or raises an
    error is *dropped*. A contestant counts as a failure once all its calls are dropped.
    """

    def __init__(self, problem: str, failures: Failures) -> None:
        self.problem = problem
        self.failures = failures
        self.calls: Calls = {}
        self.contestants: dict[str, str] = {}  # by the call's name
        self.errors: dict[str, float] = {}
        self.dropped: list[str] = []

    def enter(
        self,
        contestant: str,
        make_calls: Callable[[], Calls],
        d: torch.Tensor,
        expected: torch.Tensor,
        tolerance: float,
    ) -> None:
        """Checks a contestant's calls, each of which either writes `d` or returns its result."""
        calls = self.failures.attempt(f"{contestant} on {self.problem}", make_calls) or {}
        self.calls |= calls
        self.contestants |= dict.fromkeys(calls, contestant)
        for name, call in calls.items():
            error = self._result_or_drop(name, checked_error, call, d, expected, tolerance)
            if error is not None:
                self.errors[name] = error

    def _result_or_drop(
        self, name: str, step: Callable[..., Result], *arguments: Any
    ) -> Result | None:
        """Returns what `step` returns. If it fails, this drops the call of that name."""
        result = result_or_none(f"{name} on {self.problem}", step, *arguments)
        if result is None:
            del self.calls[name]
            self.dropped.append(name)
            contestant = self.contestants.pop(name)
            if contestant not in self.contestants.values():
                self.failures.messages.append(f"{contestant} on {self.problem}")
        return result

    def _times(self, launches: int, apart: bool) -> dict[str, float]:
        graphs = {}
        for name, call in list(self.calls.items()):
            if graph := self._result_or_drop(name, graph_of, call, launches, apart):
                graphs[name] = graph
        return timing.race(graphs, ROUNDS, launches)

    def run(self, peers: Collection[str], launches: int) -> list[dict[str, Any]]:
        """Times the calls back to back and apart, and returns a row for each spacing.

        A row has the time and the error of every call, and the names of those that were dropped.
        If ours and a peer's were timed, it also has the ratio to the fastest call whose name starts
        with one of `peers`. Each call's graph holds it `launches` times.
        """
        rows = []
        for apart in (False, True):
            times = self._times(launches, apart)
            row = {
                "apart": apart,
                "times": times,
                "errors": self.errors,
                "dropped": list(self.dropped),
            }
            peer_calls = [name for name in times if name.startswith(tuple(peers))]
            if "ours" in times and peer_calls:
                peer = min(peer_calls, key=times.get)
                row |= {"peer": peer, "ratio": times[peer] / times["ours"]}
            rows.append(row)
        return rows

    def error_ratios(self, peers: Collection[str]) -> dict[str, float]:
        """Returns a row's field `error_over_PEER` for each peer, if both errors are known.

        It is our error over the least error of that peer's calls.
        """
        fields = {}
        for peer in peers:
            peer_errors = [error for name, error in self.errors.items() if name.startswith(peer)]
            if "ours" in self.errors and peer_errors:
                fields[f"error_over_{peer}"] = self.errors["ours"] / min(peer_errors)
        return fields


def describe_times(row: dict[str, Any]) -> str:
    """Gives our time and the fastest peer's, or every time if the row has no ratio."""
    times = row["times"]
    if "ratio" in row:
        peer = row["peer"]
        parts = [f"{times['ours']:.1f} us", f"{peer} {times[peer]:.1f}: {row['ratio']:.3f}"]
    else:
        parts = [f"{name} {us:.1f} us" for name, us in times.items()]
    parts += [f"{name} was dropped" for name in row["dropped"]]
    return "; ".join(parts)
