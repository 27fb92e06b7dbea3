"""Compares onnxq's scales, zero points and codes with those of ONNX Runtime's Python quantizer (the peer).

Everything must be equal, except where a case names a difference. That gives what onnxq must have instead, and the case
also fails if the peer has the same. docs/from-onnxruntime.md lists the differences.
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import Case, cases
from differences import Result
from quantized import mismatch
from tools import Trial

# How many ulps a scale may be off, by cause.
AVERAGE = 2  # The peer takes the mean of the extremes in float32, and onnxq in double.
KERNELS = 8  # onnxq calibrates with the runtime's optimized convolutions, which add in another order.


def allowance(result: Result, key: str) -> int:
    ulps = AVERAGE * ("--moving-average" in result.trial.settings.options)
    if key == "output 0" and result.operator.startswith("Conv"):
        return ulps + KERNELS
    ours = result.ours.get(key)
    # The scale of a bias is the rounded product of two others.
    return 3 * ulps if ours and ours.zero_point.dtype == np.int32 else ulps


def check(case: Case, onnxq: Path, folder: Path) -> bool:
    """Raises if the case fails. Returns whether it needed no allowance for rounding."""
    trial = Trial(onnxq, folder, case.build, case.settings)
    result = Result(trial, case.name.replace(",", " ").split()[0], trial.ours(), trial.peer())
    ours, theirs = result.ours, result.theirs
    assert ours, "nothing is quantized"
    changes = case.difference(result) if case.difference else {}
    differs = any(mismatch(theirs.get(key), each, allowance(result, key)) for key, each in changes.items())
    assert differs or not changes, "the peer is no different"
    expected = {**theirs, **changes}
    pairs = {key: (ours.get(key), expected.get(key)) for key in sorted({*ours, *expected})}
    faults = [f"{key} {fault}" for key, pair in pairs.items() if (fault := mismatch(*pair, allowance(result, key)))]
    assert not faults, "; ".join(faults)
    return not any(mismatch(*pair, 0) for pair in pairs.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("onnxq", type=Path, help="the command")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose name has this text")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave each case's files in this new folder")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    passed = failed = rounded = 0
    with tempfile.TemporaryDirectory(prefix="onnxq-parity-") as temporary:
        for case in cases():
            if args.only not in case.name:
                continue
            try:
                rounded += not check(case, args.onnxq.absolute(), (args.keep or Path(temporary)) / case.name)
                passed += 1
            except Exception as error:
                print(f"FAILED {case.name}: {type(error).__name__}: {error}", flush=True)
                failed += 1
    if rounded:
        print(f"{rounded} of the cases have a scale that differs by rounding")
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
