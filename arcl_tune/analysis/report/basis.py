"""What a report was written from, so that a launch which changes nothing need not repeat it."""

import hashlib
import os
from pathlib import Path

from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.store.diagnosis import DIAGNOSIS_FILE
from arcl_tune.study.store.folder import StudyFolder

OWN_FILES, BASIS = ".files", ".basis"


def basis_of(folder: StudyFolder, stats: StudyStats) -> bytes:
    """A digest of all that the study's report rests on."""
    digest = hashlib.sha256(stats.digest.encode())
    for path in sorted(folder.path.glob(f"runs/*/{DIAGNOSIS_FILE}")):
        digest.update(os.fsencode(path) + path.read_bytes())
    return digest.hexdigest().encode()


def is_current(folder: StudyFolder) -> bool:
    """Whether the study's own report is whole, and is what its records give today."""
    names = earlier_files(folder.report)
    if BASIS not in names or not all((folder.report / name).exists() for name in names):
        return False
    stats = StudyStats.of(folder, folder.snapshot())
    return (folder.report / BASIS).read_bytes() == basis_of(folder, stats)


def earlier_files(folder: Path) -> set[str]:
    """The files that an earlier report wrote to the folder."""
    listing = folder / OWN_FILES
    return set(listing.read_text().split()) if listing.exists() else set()
