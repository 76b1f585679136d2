"""10 subjects x 60 trials x 8 channels x 50 samples of noise that is correlated over time and channels."""

import numpy as np

from sets import Errors, Random, autoregressive, column, created, each, family, main, write_table

SUBJECTS, TRIALS, SAMPLES = 10, 60, 50
CHANNELS = ["Fz", "F3", "F4", "Cz", "C3", "C4", "Pz", "Oz"]
STEPS = """
[step.decode]
use = "eeg.decode"
epochs = "sub-{subject}/epochs.npy"
target = "face == 1"
every = 0.08
permutations = 199

[step.erp]
use = "eeg.erp"
epochs = "sub-{subject}/epochs.npy"
conditions = { face = "face == 1", house = "face == 0" }
contrasts = { effect = "face - house" }
neighbours = "positions"
permutations = 199

[step.correlate]
use = "eeg.correlate"
epochs = "sub-{subject}/epochs.npy"
variables = "surprise"
neighbours = "positions"
permutations = 199
"""


def simulate(random: Random) -> None:
    for subject in range(1, SUBJECTS + 1):
        mixing = np.eye(len(CHANNELS)) + 0.3 * random.random((len(CHANNELS), len(CHANNELS)))
        epochs = 10 * mixing @ autoregressive(random, (TRIALS, len(CHANNELS), SAMPLES), 0.8)
        np.save(created(f"sub-{subject}/epochs.npy"), epochs.astype(np.float32))
        write_table(f"sub-{subject}/times.tsv", time=np.arange(SAMPLES) / 100)
        write_table(f"sub-{subject}/channels.tsv", name=CHANNELS)
        faces = random.permutation(np.arange(TRIALS) < 24).astype(int)
        write_table(f"sub-{subject}/trials.tsv", face=faces, surprise=random.exponential(size=TRIALS))


def errors() -> Errors:
    subjects = [f"decode/sub-{subject}/auc.tsv" for subject in range(1, SUBJECTS + 1)]
    return {
        "eeg.decode: a subject's window": each(np.array([column(table, "p") for table in subjects])),
        "eeg.decode: a subject, p_fwe": float(np.mean([family(column(table, "p_fwe")) for table in subjects])),
        "eeg.decode: the group's window": each(column("decode/group/auc.tsv", "p")),
        "eeg.decode: the group, p_fwe": family(column("decode/group/auc.tsv", "p_fwe")),
        "eeg.decode: the group, p_fdr": family(column("decode/group/auc.tsv", "p_fdr")),
        "eeg.erp: clusters": family(column("erp/group/effect_clusters.tsv", "p")),
        "eeg.correlate: clusters": family(column("correlate/group/surprise_clusters.tsv", "p")),
    }


if __name__ == "__main__":
    main(STEPS, simulate, errors)
