"""The metrics in plain words. A page defines those that it shows.

They are not in metrics.py, because that file is part of a run's code, and editing it would make
every finished run out of date.
"""

import re

DEFINITIONS = {
    "class-IL": "The model chooses among all the classes that it has seen.",
    "task-IL": "The model is told an image's task, and chooses among that task's classes.",
    "clean": "Scored on the images as they are.",
    "robust": (
        "Scored under PGD-20, an attack of 20 gradient steps that may change an image by at most "
        "ε. An image counts only if it is classified correctly before and throughout the attack."
    ),
    "FAA": (
        "Final average accuracy: the mean accuracy over all tasks, after the last one is trained. "
        "Higher is better."
    ),
    "balanced FAA": "The geometric mean of clean and robust FAA. It is high only if both are.",
    "forgetting": (
        "How far an earlier task's final accuracy lies below its best earlier accuracy, on "
        "average. Lower is better, and it can be negative."
    ),
    "learning": "The mean accuracy on each task right after it is trained. Higher is better.",
    "AIA": (
        "Average incremental accuracy: the mean accuracy on the tasks trained so far, averaged "
        "over the ends of all tasks. Higher is better."
    ),
    "BWT": (
        "Backward transfer: the mean change in an earlier task's accuracy since it was trained. "
        "It is usually negative, and higher is better."
    ),
    "AutoAttack": "Scored under Croce and Hein's four attacks, which are stronger than PGD-20.",
    "RayS": "Scored under Chen and Gu's attack, which sees only the predicted labels.",
    "second PGD-20": "Scored under PGD-20 from another random start.",
    "adaptive": "The attack aims at AFLC's calibrated logits. It is usually the weaker for that.",
    "worst": "An image counts only if it withstands PGD-20 and every further attack on it.",
    "mean peak accuracy": "The mean over the tasks of each one's accuracy at its best.",
    "CRD": "The clean FAA that a defense costs. Lower is better.",
    "FRI": "The clean forgetting that a defense adds. Lower is better.",
    "RRD": (
        "The robust FAA that joint training gains from a defense, minus what the continual "
        "learner gains. Lower is better."
    ),
    "seed noise": (
        "How much the gap between two trials varies from seed to seed. A gap within seed noise "
        "may be chance."
    ),
}
_OTHER_SENSES = re.compile(r"<[^>]*>|learning.rate|and the worst(?! case)")


def defined_in(html: str) -> dict[str, str]:
    """The definition of each term that this part of a page uses."""
    text = _OTHER_SENSES.sub(" ", html)
    return {
        term: definition
        for term, definition in DEFINITIONS.items()
        if re.search(rf"\b{re.escape(term)}\b", text, re.IGNORECASE)
    }
