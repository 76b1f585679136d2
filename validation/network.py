"""6 subjects x 120 volumes: three independent AR(1) regions; two driven regions and a covariate that is unrelated."""

import numpy as np

from sets import ALPHA, Array, Errors, Random, autoregressive, column, each, family, main, write_table

SUBJECTS, VOLUMES, TR = 6, 120, 2
STEPS = """
[step.mds]
use = "network.mds"
timeseries = "sub-{subject}/rest.tsv"
events = "sub-{subject}/events.tsv"
tr = 2
inputs = { face = "trial_type == 'face'", house = "trial_type == 'house'" }
contrasts = { difference = "face - house" }
permutations = 19
draws = 20000

[step.dcm]
use = "network.dcm"
timeseries = "sub-{subject}/task.tsv"
events = "sub-{subject}/events.tsv"
tr = 2
inputs = { face = "trial_type == 'face'" }
model.forward = { connections = "A -> B", driving = "face -> A" }

[step.peb]
use = "network.peb"
dcm = "@dcm"
participants = "participants.tsv"
covariates = "score"
"""


def simulate(random: Random) -> None:
    seconds = np.arange(0, 32, TR)
    response = seconds**5 * np.exp(-seconds.astype(float))
    for subject in range(1, SUBJECTS + 1):
        kinds = random.permutation(["face", "house"] * 6)
        write_table(f"sub-{subject}/events.tsv", onset=20 * np.arange(12), duration=[16] * 12, trial_type=kinds)
        a, b, c = autoregressive(random, (3, VOLUMES), 0.5)
        write_table(f"sub-{subject}/rest.tsv", A=a, B=b, C=c)
        faces = np.outer(kinds == "face", np.arange(10) < 8).ravel()
        first = np.convolve(faces, response / response.sum())[:VOLUMES]
        second = random.normal(0.6, 0.1) * np.concatenate([[0], first[:-1]])
        a, b = np.array([first, second]) + 0.1 * random.standard_normal((2, VOLUMES))
        write_table(f"sub-{subject}/task.tsv", A=a, B=b)
    write_table("participants.tsv", participant_id=range(1, SUBJECTS + 1), score=random.standard_normal(SUBJECTS))


def errors() -> Errors:
    def connections(name: str, condition: str) -> Array:
        return column("mds/group/connections.tsv", name, {"condition": condition})

    probability = column("peb/group/effects.tsv", "probability", {"covariate": "score"})
    return {
        "network.mds: a connection": each(connections("p", "face")),
        "network.mds: p_bonferroni": family(connections("p_bonferroni", "face")),
        "network.mds: a contrast's connection": each(connections("p", "difference")),
        "network.mds: a contrast, p_bonferroni": family(connections("p_bonferroni", "difference")),
        "network.peb: a covariate's probability above 0.95": float(np.mean(probability >= 1 - ALPHA)),
    }


if __name__ == "__main__":
    main(STEPS, simulate, errors)
