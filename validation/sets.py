"""What the areas share: running a study on each null data set, writing its inputs and reading its results."""

import contextlib
import csv
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
Array = NDArray[np.float64]
Random = np.random.Generator
# For each test, the share of its decisions in one data set that were false positives.
Errors = dict[str, float]


def main(steps: str, simulate: Callable[[Random], None], errors: Callable[[], Errors]) -> None:
    """Arguments: COHORTEX FIRST COUNT. Both functions work in the data set's folder, whose results are in `out`."""
    cohortex, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    print("set\ttest\terrors")
    for number in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            simulate(np.random.default_rng([zlib.crc32(Path(sys.argv[0]).stem.encode()), number]))
            Path("study.toml").write_text(f"[study]\nseed = {number}\n{steps}")
            command = [cohortex, "run", "study.toml", "--out", "out", "--cores", "1"]
            ran = subprocess.run(command, capture_output=True, text=True, check=False)
            if ran.returncode:
                sys.exit(f"data set {number}: {ran.stderr}")
            for test, share in errors().items():
                print(f"{number}\t{test}\t{share}")


def autoregressive(random: Random, shape: tuple[int, ...], coefficient: float | Array) -> Array:
    """Stationary noise of variance 1 along the last axis."""
    noise = random.standard_normal(shape)
    for time in range(1, shape[-1]):
        noise[..., time] = coefficient * noise[..., time - 1] + np.sqrt(1 - coefficient**2) * noise[..., time]
    return noise


def created(path: str) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def write_table(path: str, **columns: Iterable[object]) -> None:
    rows = [columns, *zip(*columns.values(), strict=True)]
    created(path).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def column(path: str | Path, name: str, where: Mapping[str, str] | None = None) -> Array:
    with Path("out", path).open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if (where or {}).items() <= row.items()]
    return np.array([float(row[name]) for row in rows])


def each(p: NDArray[Any]) -> float:
    """For uncorrected tests."""
    assert p.size and np.isfinite(p).all()
    return float(np.mean(p <= ALPHA))


def family(p: NDArray[Any]) -> float:
    """For corrected tests: where nothing is true, the false discovery rate is the family-wise error too."""
    assert np.isfinite(p).all()
    return float(np.any(p <= ALPHA))
