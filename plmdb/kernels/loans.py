"""Carry codes and paths over from segments to the proteins that borrow from them."""

from typing import Any

from plmdb.kernels.simd import kernel
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY, append_step


@kernel
def copy_runs(source: Any, origins: Any, out: Any, places: Any, sizes: Any) -> None:
    for k in range(len(sizes)):
        given, taken = source[origins[k] : origins[k] + sizes[k]], out[places[k] : places[k] + sizes[k]]
        for at in range(len(given)):
            taken[at] = given[at]


@kernel
def project_paths(paths: Any, steps: Any, loans: Any, counts: Any, out: Any, out_steps: Any, shares: Any) -> None:
    """Path k leads along a segment, from which a protein has counts[k] loans: start, length, start in the segment.

    `out` gets its pairs that were lent, as a path along that protein, and `shares` how many of its pairs those are.
    """
    read = written = first_loan = 0
    for k in range(len(paths)):
        i, j, loan, pairs, kept, used = paths[k, 1], paths[k, 3], first_loan, 0, 0, 0
        first_loan += counts[k]
        for step in steps[read : read + paths[k, 5]]:
            count, operation = step >> 2, step & 3
            while operation == PAIR and loan < first_loan and loans[loan, 2] < j + count:
                loan_end = loans[loan, 2] + loans[loan, 1]
                start, stop = max(j, loans[loan, 2]), min(j + count, loan_end)
                query_start, target_start = i + start - j, loans[loan, 0] + start - loans[loan, 2]
                if start < stop and query_start >= out[k, 2] and target_start >= out[k, 4]:
                    if kept:
                        used = append_step(out_steps[written:], used, QUERY_ONLY, query_start - out[k, 2])
                        used = append_step(out_steps[written:], used, TARGET_ONLY, target_start - out[k, 4])
                    else:
                        out[k, 1], out[k, 3] = query_start, target_start
                    used, kept = append_step(out_steps[written:], used, PAIR, stop - start), kept + stop - start
                    out[k, 2], out[k, 4] = query_start + stop - start, target_start + stop - start
                if loan_end > j + count:
                    break
                loan += 1
            pairs += count * (operation == PAIR)
            i, j = i + count * (operation != TARGET_ONLY), j + count * (operation != QUERY_ONLY)
        shares[k] = kept / max(pairs, 1)
        out[k, 0], out[k, 5] = paths[k, 0] * shares[k], used
        read, written = read + paths[k, 5], written + used
