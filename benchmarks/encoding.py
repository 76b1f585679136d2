"""Time `encoding.fit` beside a peer, on one core: encoding.py banded|lasso|large FOLDER [COHORTEX]

Needs numpy, scipy, himalaya and scikit-learn. The peer is timed on a part of the job that repeats, and scaled.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import himalaya  # type: ignore
import numpy as np
from himalaya.kernel_ridge import solve_multiple_kernel_ridge_random_search  # type: ignore
from scipy import linalg, signal
from sklearn.linear_model import lasso_path  # type: ignore

RUNS, LENGTH, TEST = 12, 300, 270
SAMPLES = RUNS * LENGTH
RIDGE, LASSO = np.geomspace(10, 1e7, 20), np.geomspace(3, 3000, 10)
WEIGHTS = [[0.5, 0.5], [0.9, 0.1], [0.1, 0.9], [0.99, 0.01], [0.01, 0.99]]
# Each feature space's width, the voxels, the penalties and the models.
JOBS = {
    "large": ([1705], 84_000, RIDGE, "model.m0 = { FILES0 }"),
    "banded": (
        [1705, 2139],
        5000,
        RIDGE,
        f"model.m0 = {{ FILES0 }}\nmodel.m1 = {{ FILES1 }}\nmodel.joint = {{ bands = ['m0', 'm1'], band_weights = {WEIGHTS} }}",
    ),
    "lasso": ([100], 500, LASSO, "model.m0 = { FILES0, solver = 'lasso' }"),
}


def simulate(folder: Path, widths: list[int], voxels: int) -> None:
    """Autocorrelated features with a power-law spectrum, and voxels from pure noise to half signal."""
    rng, sources = np.random.default_rng(1), []
    for band, width in enumerate(widths):
        x = signal.lfilter([0.8], [1, -0.6], rng.standard_normal((SAMPLES + TEST, width)), axis=0)
        x = (x * (1 + np.arange(width) / 20) ** -0.7) @ np.linalg.qr(rng.standard_normal((width, width)))[0]
        np.save(folder / f"x{band}.npy", x[:SAMPLES].astype("f4"))
        np.save(folder / f"test_x{band}.npy", x[SAMPLES:].astype("f4"))
        sources.append(signal.lfilter([0, 0.45, 1, 0.6, 0.15], [1], x @ rng.standard_normal((width, 50)), axis=0))
    mixed = np.hstack(sources).astype("f4")
    y = mixed @ rng.standard_normal((mixed.shape[1], voxels), "f4")
    y *= rng.random(voxels, "f4") ** 2 / y.std(0)
    y += rng.standard_normal(y.shape, "f4")
    np.save(folder / "y.npy", y[:SAMPLES])
    np.save(folder / "test_y.npy", y[SAMPLES:])


def design(path: Path) -> np.ndarray:
    x = np.load(path)
    runs = np.split(x - x.mean(0), RUNS)
    return np.vstack([np.hstack([np.pad(run, [(lag, 0), (0, 0)])[:LENGTH] for lag in (1, 2, 3, 4)]) for run in runs])


def responses(folder: Path, voxels: int) -> np.ndarray:
    runs = np.split(np.load(folder / "y.npy", mmap_mode="r")[:, :voxels], RUNS)
    return np.vstack([(run - run.mean(0)) / run.std(0) for run in runs])


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def ridge_search(folder: Path, bands: int, voxels: int) -> float:
    """One fold of one candidate, with the quicker eigensolver. Kernels and the refit are not counted."""
    himalaya.backend.set_backend("numpy").eigh = partial(linalg.eigh, driver="evd")
    kernels = np.stack([x @ x.T for x in (design(folder / f"x{band}.npy") for band in range(bands))])
    search = partial(
        solve_multiple_kernel_ridge_random_search,
        kernels,
        responses(folder, voxels),
        n_iter=np.full((1, bands), 1 / bands),
        alphas=RIDGE,
        cv=[(np.arange(LENGTH, SAMPLES), np.arange(LENGTH))],
        return_weights=None,
        n_targets_batch=2500,
        n_alphas_batch=10,
        progress_bar=False,
    )
    return RUNS * seconds(search)


def lasso_search(folder: Path, voxels: int) -> float:
    """One fold, with its Gram matrix given and no checks of the input. The refit is not counted."""
    x, y = np.asfortranarray(design(folder / "x0.npy")[LENGTH:], "f8"), responses(folder, voxels)[LENGTH:].astype("f8")
    gram, cross, series = x.T @ x, y.T @ x, y.T.copy()
    path = partial(lasso_path, alphas=LASSO[::-1] / (2 * len(x)), precompute=gram, check_input=False, copy_X=False)
    return RUNS * seconds(lambda: [path(x, one, Xy=own) for one, own in zip(series, cross)])


def main(name: str, place: str, binary: str = "cohortex") -> None:
    folder, (widths, voxels, penalties, models) = Path(place), JOBS[name]
    if not (folder / "test_y.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        simulate(folder, widths, voxels)
    for band in range(len(widths)):
        models = models.replace(f"FILES{band}", f"features = 'x{band}.npy', test_features = 'test_x{band}.npy'")
    (folder / "study.toml").write_text(
        f"[study]\nname = '{name}'\n[step.fit]\nuse = 'encoding.fit'\nbold = 'y.npy'\ntest_bold = 'test_y.npy'\n"
        f"run_onsets = {list(range(0, SAMPLES, LENGTH))}\ntr = 2\ndetrend = 'none'\ndelays = [2, 4, 6, 8]\n"
        f"penalties = {penalties.tolist()}\npermutations = 0\nweights = false\n{models}\n"
    )
    for old in ("out", "state"):
        shutil.rmtree(folder / old, ignore_errors=True)
    # GNU time, since a child of this process would count this process's memory.
    run = ["run", folder / "study.toml", "--out", folder / "out", "--state", folder / "state", "--cores", "1"]
    subprocess.run(["time", "--format", "cohortex: %e s, %M KiB", binary, *map(str, run)], check=True)
    if name == "lasso":
        print(f"scikit-learn: {lasso_search(folder, voxels):.1f} s")
    else:
        # Cohortex also fits each band alone, for the partition of variance.
        candidates = len(WEIGHTS) + len(widths) if name == "banded" else 1
        print(f"himalaya: {candidates * ridge_search(folder, len(widths), voxels):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
