"""Four runs of 200 samples, one held out: 100 voxels of AR(1) noise, and 8 unrelated features that change as slowly."""

import numpy as np

from sets import Errors, Random, autoregressive, column, created, each, family, main

SAMPLES = 200
STEPS = """
[step.fit]
use = "encoding.fit"
bold = "run-{run}_bold.npy"
tr = 2
test_runs = ["4"]
permutations = 2999
model.random = { features = "run-{run}_features.npy" }

[step.untested]
use = "encoding.fit"
bold = "run-{run}_bold.npy"
tr = 2
permutations = 199
model.random = { features = "run-{run}_features.npy" }
"""


def simulate(random: Random) -> None:
    for run in range(1, 5):
        np.save(created(f"run-{run}_bold.npy"), autoregressive(random, (100, SAMPLES), 0.4).T.copy())
        np.save(created(f"run-{run}_features.npy"), autoregressive(random, (8, SAMPLES), 0.6).T.copy())


def errors() -> Errors:
    return {
        "encoding.fit: a voxel": each(column("fit/group/random_voxels.tsv", "p")),
        "encoding.fit: a voxel, without a test set": each(column("untested/group/random_voxels.tsv", "p")),
        "encoding.fit: FDR": family(column("fit/group/random_voxels.tsv", "q")),
    }


if __name__ == "__main__":
    main(STEPS, simulate, errors)
