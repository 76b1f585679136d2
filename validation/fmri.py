"""Two runs of 150 volumes of AR(1) noise; 16 maps of 20³ voxels, smooth over 3 voxels, whose variances differ 16-fold."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import ndtr

from sets import Array, Errors, Random, autoregressive, column, each, family, main, write_table
from volumes import volume, write_volume

SUBJECTS, SIDE, VOLUMES = 16, 20, 150
STEPS = """
[step.glm]
use = "fmri.glm"
bold = "sub-1/run-{run}_bold.nii"
events = "sub-1/run-{run}_events.tsv"
tr = 2
contrasts = { faces = "face - house" }

[step.ols]
use = "fmri.group"
effect = "maps/{subject}_effect.nii"
correction = ["cluster", "voxel", "tfce", "fdr", "grf"]
permutations = 199

[step.mixed]
like = "ols"
variance = "maps/{subject}_variance.nii"
correction = ["cluster", "voxel", "fdr"]

[step.covariate]
like = "ols"
participants = "participants.tsv"
covariates = "age"
contrasts = { age = "age" }
correction = "cluster"
"""


def smooth_noise(random: Random) -> Array:
    noise = gaussian_filter(random.standard_normal((SIDE,) * 3), 3 / 2.355, mode="wrap")
    return np.asarray(noise / noise.std())


def simulate(random: Random) -> None:
    for run in (1, 2):
        noise = autoregressive(random, (6, 6, 6, VOLUMES), random.uniform(0, 0.6, (6, 6, 6)))
        write_volume(f"sub-1/run-{run}_bold.nii", 1000 + 10 * noise, 3)
        kinds = random.permutation(["face", "house"] * 5)
        write_table(f"sub-1/run-{run}_events.tsv", onset=6 + 28 * np.arange(10), duration=[14] * 10, trial_type=kinds)
    for subject in range(1, SUBJECTS + 1):
        variance = 0.25 * 16 ** random.random()
        effect = 0.7 * smooth_noise(random) + np.sqrt(variance) * smooth_noise(random)
        write_volume(f"maps/{subject}_effect.nii", effect, 3)
        write_volume(f"maps/{subject}_variance.nii", np.full(effect.shape, variance), 3)
    write_table("participants.tsv", participant_id=range(1, SUBJECTS + 1), age=random.uniform(20, 70, SUBJECTS))


def errors() -> Errors:
    return {
        "fmri.glm: a voxel": each(2 * ndtr(-np.abs(volume("glm/group/faces_z")))),
        "fmri.group, OLS: cluster mass": family(column("ols/group/mean_clusters.tsv", "p_mass")),
        "fmri.group, OLS: cluster size": family(column("ols/group/mean_clusters.tsv", "p_size")),
        "fmri.group, OLS: random fields": family(column("ols/group/mean_clusters.tsv", "p_grf")),
        "fmri.group, OLS: voxel": family(volume("ols/group/mean_p_voxel")),
        "fmri.group, OLS: TFCE": family(volume("ols/group/mean_p_tfce")),
        "fmri.group, OLS: FDR": family(volume("ols/group/mean_p_fdr")),
        "fmri.group, OLS: a covariate's cluster mass": family(column("covariate/group/age_clusters.tsv", "p_mass")),
        "fmri.group, mixed: cluster mass": family(column("mixed/group/mean_clusters.tsv", "p_mass")),
        "fmri.group, mixed: voxel": family(volume("mixed/group/mean_p_voxel")),
        "fmri.group, mixed: FDR": family(volume("mixed/group/mean_p_fdr")),
    }


if __name__ == "__main__":
    main(STEPS, simulate, errors)
