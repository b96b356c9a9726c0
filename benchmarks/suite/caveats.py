"""Lists what a finished benchmark's figures do not show, and their reader should know."""

from collections import Counter

from benchmarks.suite.results import Results, Run


def _caveats_of_run(name: str, run: Run) -> list[str]:
    messages = [f"{name} ran without {peer}" for peer in run.without]
    dropped = Counter(call for row in run.rows for call in row.get("dropped", []))
    for call, count in dropped.items():
        messages.append(
            f"in {name}, the call '{call}' failed, and {count} of {len(run.rows)} rows lack it"
        )
    if run.failed_rerun:
        messages.append(f"{name} is from {run.date}, because {run.failed_rerun}")
    return messages


def caveats(results: Results) -> list[str]:
    finished = {name: run for name, run in results.runs.items() if run.status == "done"}
    messages = []
    for name, run in finished.items():
        messages += _caveats_of_run(name, run)
    # A benchmark that takes none of the suite's libraries has no commit.
    commits = {commit for run in finished.values() for commit in run.commit.split(", ") if commit}
    if len(commits) > 1:
        messages.append(f"the results are from several commits: {', '.join(sorted(commits))}")
    return messages
