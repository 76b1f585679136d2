"""Groups of 12 and 8 subjects with Gaussian values; four levels far from sphericity; evidences that differ by chance."""

import numpy as np

from sets import ALPHA, Errors, Random, column, each, family, main, write_table

SUBJECTS, LEVELS = 20, 4
STEPS = """
[step.one]
use = "stats.ttest"
table = "levels.tsv"
x = "value"
each = "level"
permutations = 199

[step.two]
use = "stats.ttest"
table = "people.tsv"
x = "unequal"
group = "group"
permutations = 199

[step.pearson]
use = "stats.correlate"
table = "people.tsv"
x = "a"
y = "b"
permutations = 199
bootstraps = 199

[step.spearman]
like = "pearson"
method = "spearman"

[step.anova]
use = "stats.anova"
table = "levels.tsv"
value = "value"
within = "level"
between = "group"
posthoc = "level"

[step.compare]
use = "models.compare"
evidence = "evidence.tsv"
"""


def simulate(random: Random) -> None:
    subjects = np.arange(1, SUBJECTS + 1)
    groups = np.where(subjects <= 12, "control", "patient")
    a, b, unequal = random.standard_normal((3, SUBJECTS))
    write_table(
        "people.tsv", subject=subjects, group=groups, a=a, b=b, unequal=unequal * np.where(subjects <= 12, 1, 2)
    )
    write_table(
        "levels.tsv",
        subject=subjects.repeat(LEVELS),
        group=groups.repeat(LEVELS),
        level=["a", "b", "c", "d"] * SUBJECTS,
        value=random.standard_normal((SUBJECTS, LEVELS)).cumsum(axis=1).ravel(),
    )
    evidences = 3 * random.standard_normal(3 * SUBJECTS)
    write_table("evidence.tsv", subject=subjects.repeat(3), model=["a", "b", "c"] * SUBJECTS, log_evidence=evidences)


def errors() -> Errors:
    def anova(effect: str) -> float:
        return each(column("anova/group/anova.tsv", "p", {"effect": effect}))

    return {
        "stats.ttest: one sample": each(column("one/group/test.tsv", "p")),
        "stats.ttest: one sample, p_permutation": each(column("one/group/test.tsv", "p_permutation")),
        "stats.ttest: four tests, p_holm": family(column("one/group/test.tsv", "p_holm")),
        "stats.ttest: groups of unequal spread": each(column("two/group/test.tsv", "p")),
        "stats.ttest: groups of unequal spread, p_permutation": each(column("two/group/test.tsv", "p_permutation")),
        "stats.correlate: Pearson": each(column("pearson/group/correlation.tsv", "p")),
        "stats.correlate: Pearson, p_permutation": each(column("pearson/group/correlation.tsv", "p_permutation")),
        "stats.correlate: Spearman": each(column("spearman/group/correlation.tsv", "p")),
        "stats.anova: within": anova("level"),
        "stats.anova: between": anova("group"),
        "stats.anova: interaction": anova("group:level"),
        "stats.anova: post hoc, p_holm": family(column("anova/group/posthoc.tsv", "p_holm")),
        "models.compare: protected exceedance above 0.95": float(
            column("compare/group/models.tsv", "protected_exceedance").max() >= 1 - ALPHA
        ),
    }


if __name__ == "__main__":
    main(STEPS, simulate, errors)
