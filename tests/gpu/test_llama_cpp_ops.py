"""llama.cpp's own test-backend-ops passes with our kernels, and fails with a mutant of them.

llama_cpp/backend_ops_shim.cpp makes that program's matrices count as weights, and our log lines say
which cases we served. llama_cpp/prepare.py says how to run these tests.
"""

import re
from collections import Counter

import pytest
from llama_cpp.backend_ops import list_cases, op_of, run_cases, type_of
from llama_cpp.binaries import reasons_for_leaving

pytestmark = pytest.mark.gpu

OUR_TYPES = (
    *("q3_K", "q4_K", "q5_K", "q6_K"),
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0"),
    *("iq4_nl", "iq4_xs", "mxfp4"),
)
PLAIN_OPS = ("MUL_MAT", "MUL_MAT_ID")
FUSED_OPS = ("MUL_MAT_ADD", "MUL_MAT_FUSION", "MUL_MAT_ID_FUSION", "MUL_MAT_ID_SHARED")
# These cases are named after their last op. They multiply by a matrix, and then either multiply by
# it again or read it with get_rows.
TWO_READERS = re.compile(r"ADD\(type=\w+,n=\d+,m=\d+(,r=\d+)?\)")

FAILURES_SHOWN_IN_FULL = 12


def product_cases():
    return [case for case in list_cases() if "MUL_MAT" in op_of(case) or TWO_READERS.match(case)]


def print_served(results, group_of):
    ran = Counter(group_of(result.case) for result in results)
    served = Counter(group_of(result.case) for result in results if result.served)
    for group in sorted(ran):
        print(f"  {group}: {served[group]} of {ran[group]}")


def print_counts(results):
    verdicts = Counter(result.verdict for result in results)
    print(f"{len(results)} cases: {dict(verdicts)}")
    ran = [result for result in results if result.verdict not in ("not supported", "NOT RUN")]
    of_our_types = [result for result in ran if type_of(result.case) in OUR_TYPES]
    served = sum(result.served for result in ran)
    print(f"We served {served}. {len(of_our_types)} of those that ran have one of our types.")
    print("Served, of the cases with our types, by op:")
    print_served(of_our_types, op_of)
    print("The same by type:")
    print_served(of_our_types, type_of)
    print("Why we left matrices of our types:")
    reasons = Counter(
        reason for result in of_our_types for reason in set(reasons_for_leaving(result.output))
    )
    for reason, count in reasons.most_common():
        print(f"  {reason}: {count} cases")


def failure_report(failures):
    """Counts the failures by kind, and shows the first of as many kinds as fit."""
    by_kind = {}
    for failure in failures:
        whose = "served" if failure.served else "not served"
        kind = f"{failure.verdict} {op_of(failure.case)} {type_of(failure.case)} ({whose})"
        by_kind.setdefault(kind, []).append(failure)
    counts = "; ".join(f"{len(same)} {kind}" for kind, same in sorted(by_kind.items()))
    examples = [str(same[0]) for same in by_kind.values() if same[0].verdict != "NOT RUN"]
    return "\n\n".join([counts, *examples[:FAILURES_SHOWN_IN_FULL]])


def require_no_failures(results):
    failures = [result for result in results if result.verdict not in ("OK", "not supported")]
    if failures:
        pytest.fail(failure_report(failures), pytrace=False)


def test_every_case_of_the_products_and_their_fusions_passes():
    results = run_cases(product_cases())
    print_counts(results)
    require_no_failures(results)

    served = {(op_of(result.case), type_of(result.case)) for result in results if result.served}
    assert {(op, name) for op in PLAIN_OPS for name in OUR_TYPES} - served == set()
    assert set(FUSED_OPS) - {op for op, _ in served} == set()


def suits_the_mutant(case):
    """Large cases would only take time. With few results, wrong ones can be close by chance, and
    a case that skips experts may read no matrix at all."""
    if op_of(case) not in PLAIN_OPS or type_of(case) != "q4_K" or "skip=1" in case:
        return False
    sizes = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", case)}
    return sizes["m"] >= 16 and sizes.get("n_mats", 1) * sizes["m"] * sizes["k"] <= 2**19


def test_a_mutant_with_two_nibbles_swapped_fails():
    """The shim swaps the nibbles just before we repack a matrix, and after the reference has copied
    it. Only cases that we serve get the mutant, so only our kernels ever read such a matrix."""
    cases = [case for case in product_cases() if suits_the_mutant(case)]
    unchanged = run_cases(cases)
    require_no_failures(unchanged)
    served = {result.case for result in unchanged if result.served}
    assert {op_of(case) for case in served} == set(PLAIN_OPS)

    mutants = run_cases([case for case in cases if case in served], SHIM_SWAP_NIBBLES="1")
    caught = [result for result in mutants if result.served and result.verdict == "FAIL"]
    print(f"The mutant failed {len(caught)} of {len(mutants)} cases that pass without it.")
    escaped = [result for result in mutants if result not in caught]
    if escaped:
        pytest.fail(failure_report(escaped), pytrace=False)
