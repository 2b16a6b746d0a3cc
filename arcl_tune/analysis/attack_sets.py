"""The further attacks that a trial's scores rest on, beside its own PGD-20."""

from collections.abc import Iterable

from arcl_tune.study.store.snapshot import Trial


def attack_images(trial: Trial, metrics: Iterable[str]) -> dict[str, int]:
    """The number of images of each attack that these metrics rest on."""
    return dict(sorted(each for metric in metrics for each in trial.runs[0].basis_of(metric)))


def in_worst_faa(trial: Trial) -> list[str]:
    """The attacks behind the trial's worst FAA, which are those that had every image."""
    return sorted(attack for attack, _ in trial.runs[0].basis_of("worst_faa"))


def others_in_worst_case(trial: Trial, attack: str) -> list[str]:
    """The other attacks in the worst case on this attack's images."""
    done = trial.runs[0].attacks
    return sorted(n for n in done if n != attack and done[n].images >= done[attack].images)
