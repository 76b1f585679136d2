"""Two groups of 20 experiments with random foci in a sphere of 14,000 voxels of 3 mm; random labels for 400."""

import numpy as np

from sets import Errors, Random, column, family, main, write_table
from volumes import write_volume

SIDE, MILLIMETRES, EXPERIMENTS, DATABASE = 31, 3, 40, 400
STEPS = """
[step.ale]
use = "meta.ale"
foci = "foci.tsv"
default_space = "mni"
mask = "mask.nii"
groups = { a = "half == 0", b = "half == 1" }
contrasts = { difference = "a - b" }
permutations = 999

[step.decode]
use = "meta.decode"
groups = "groups.tsv"
metadata = "database.tsv"
fields = "domain"
"""


def simulate(random: Random) -> None:
    offsets = np.indices((SIDE,) * 3) - SIDE // 2
    mask = (offsets**2).sum(axis=0) <= (SIDE // 2) ** 2
    write_volume("mask.nii", mask, MILLIMETRES)
    experiments = np.arange(EXPERIMENTS).repeat(random.integers(2, 9, EXPERIMENTS))
    x, y, z = MILLIMETRES * random.choice(offsets[:, mask], experiments.size, axis=1)
    sizes = random.integers(10, 40, EXPERIMENTS)[experiments]
    write_table("foci.tsv", experiment=experiments, half=experiments % 2, subjects=sizes, x=x, y=y, z=z)
    labels = [";".join(random.choice(list("abcdefgh"), 2, replace=False)) for _ in range(DATABASE)]
    write_table("database.tsv", experiment=range(DATABASE), domain=labels)
    write_table("groups.tsv", experiment=range(80), group=["chosen"] * 80)


def errors() -> Errors:
    def of_groups(name: str) -> float:
        return float(np.mean([family(column(f"ale/group/{group}_clusters.tsv", name)) for group in "ab"]))

    def labels(name: str) -> float:
        return float(column("decode/group/labels.tsv", "posterior", {name: "true"}).size > 0)

    return {
        "meta.ale: clusters": of_groups("p_cluster"),
        "meta.ale: voxel": of_groups("p_voxel"),
        "meta.ale: a subtraction's clusters": family(column("ale/group/difference_clusters.tsv", "p_cluster")),
        "meta.decode: forward": labels("significant_forward"),
        "meta.decode: reverse": labels("significant_reverse"),
    }


if __name__ == "__main__":
    main(STEPS, simulate, errors)
