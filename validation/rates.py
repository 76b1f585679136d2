"""Tabulates each test's false-positive rate, from the areas' tables."""

import csv
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from sets import ALPHA

# Standard errors above the level that chance reaches about once in twenty runs, with this many tests.
TOLERATED = 3.1
# Tests that are known to exceed the level, as docs/validation.md explains, with the rate that they must stay under.
LIBERAL = {"fmri.glm: a voxel": 0.065, "encoding.fit: a voxel": 0.055}


def main() -> None:
    errors: defaultdict[str, list[float]] = defaultdict(list)
    for path in sys.argv[1:]:
        with Path(path).open() as file:
            for row in csv.DictReader(file, delimiter="\t"):
                errors[row["test"]].append(float(row["errors"]))
    print("test\tsets\trate\tstandard_error\tverdict")
    for test, shares in errors.items():
        rate, sets = statistics.fmean(shares), len(shares)
        error = statistics.stdev(shares) / sets**0.5
        least = rate - TOLERATED * error
        verdict = "holds" if least <= ALPHA else "liberal" if least <= LIBERAL.get(test, 0) else "exceeds"
        print(f"{test}\t{sets}\t{rate:.4f}\t{error:.4f}\t{verdict}")


if __name__ == "__main__":
    main()
