"""What `diagnose` found, with the diagnosed trials side by side."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.differences import settings_differences
from arcl_tune.analysis.estimates import spread
from arcl_tune.analysis.report.blocks import PageSection, Table, TableValue
from arcl_tune.analysis.report.sections.contrasts import settings_table
from arcl_tune.analysis.report.sections.diagnostics_plots import Diagnosed, plots
from arcl_tune.config.protocol import Split
from arcl_tune.errors import InputError
from arcl_tune.study.store.diagnosis import ANALYSES, DIAGNOSIS_FILE, HeadGradients, read_diagnosis
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.snapshot import Snapshot, Trial

MOST_TRIALS = 6
_SIGMA = 0.3  # the table's


def section(folder: StudyFolder, snapshot: Snapshot) -> PageSection:
    trials, problems = _read(folder, snapshot)
    if not trials:
        return PageSection("Diagnostics", problems)
    shown, hidden = trials[:MOST_TRIALS], [str(t.record.number) for t in trials[MOST_TRIALS:]]
    if hidden:
        problems.append(f"Diagnosed too, but not shown: trial {', '.join(hidden)}.")
    opening = (
        "The papers' analyses, on fixed samples of images. They describe these models, and test "
        "no difference between them."
    ) + "".join(f" Trial {t.record.number} is {t.record.label}." for t in shown if t.record.label)
    tables = [_table(shown), *_settings(shown, snapshot.study.spec.split)]
    return PageSection("Diagnostics", [opening, *tables, *_notes(shown), *problems, *plots(shown)])


def _read(folder: StudyFolder, snapshot: Snapshot) -> tuple[list[Diagnosed], list[str]]:
    keys = {path.parent.name for path in folder.path.glob(f"runs/*/{DIAGNOSIS_FILE}")}
    trials, problems = [], []
    for trial in _in_order(snapshot) if keys else ():
        by_seed = {}
        for run in trial.runs:
            if (key := trial.record.run_key(run.seed)) in keys:
                keys.remove(key)  # a run that cells share is shown once
                try:
                    if diagnosis := read_diagnosis(folder, trial.record, run):
                        by_seed[run.seed] = diagnosis
                except InputError as error:
                    problems.append(f"Left out: {error}.")
        if by_seed:
            trials.append(Diagnosed(trial.record, by_seed))
    return trials, problems


def _in_order(snapshot: Snapshot) -> list[Trial]:
    """A sweep's baseline, then best first."""
    spec = snapshot.study.spec
    baseline = ranking.in_file_order(snapshot)[:1] if spec.kind == "sweep" else []
    return [*baseline, *ranking.ranked(snapshot.trials, spec.objectives), *snapshot.trials]


def _gradient_ratio(source: str) -> Callable[[HeadGradients], float | None]:
    def ratio(found: HeadGradients) -> float | None:
        clean, adversarial = (
            sum(epoch.get(f"{source}/{inputs}/all", 0) for epoch in found.norms)
            for inputs in ("clean", "adversarial")
        )
        return adversarial / clean if clean else None

    return ratio


_ROWS: list[tuple[str, str, Callable[[Any], float | None]]] = [
    ("head gradient, adversarial / clean: stream", "head_gradients", _gradient_ratio("stream")),
    ("head gradient, adversarial / clean: memory", "head_gradients", _gradient_ratio("memory")),
    ("input-gradient cosine, mean over tasks", "cosine", lambda found: fmean(found.by_task)),
    ("guessing game, ROC-AUC", "guessing", lambda found: found.auc),
    ("final decision surface, correct (%)", "surfaces", lambda found: found.stages[-1].correct),
    ("training accuracy (%)", "weight_noise", lambda found: found.accuracy[0]),
    (
        f"training accuracy under weight noise {_SIGMA} (%)",
        "weight_noise",
        lambda found: dict(zip(found.sigmas, found.accuracy, strict=True)).get(_SIGMA),
    ),
    ("Hessian trace", "hessian", lambda found: found.trace),
    ("Hessian trace, its error of estimation", "hessian", lambda found: found.standard_error),
    ("Lipschitz estimate, mean over layers", "lipschitz", lambda f: fmean(f.training_images)),
]


def _table(trials: list[Diagnosed]) -> Table:
    def cell(trial: Diagnosed, analysis: str, measure: Callable[[Any], float | None]) -> TableValue:
        values = [v for v in map(measure, trial.findings(analysis)) if v is not None]
        return spread(values) if values else None

    rows: list[list[TableValue]] = [["seeds diagnosed", *(len(t.by_seed) for t in trials)]]
    for name, analysis, measure in _ROWS:
        cells = [cell(trial, analysis, measure) for trial in trials]
        if any(cells):
            rows.append([name, *cells])
    return Table(
        "diagnostics",
        "Mean ± standard deviation over seeds. An AUC of 0.5 means that task 1's exemplars cannot "
        "be told from its other training images, and 1 that the model has memorised them. A "
        "smaller Hessian trace means a flatter loss.",
        ["measure", *(trial.name for trial in trials)],
        rows,
    )


def _settings(trials: list[Diagnosed], split: Split) -> Iterator[Table]:
    """Each trial against the first, and against the joint run of its cosine."""
    first = trials[0]
    others = [(t, first.name, first.record.settings) for t in trials[1:]]
    for trial in trials:
        references = {c.reference: c.reference_settings for c in trial.findings("cosine")}
        others += [(trial, name, settings) for name, settings in references.items() if settings]
    comparisons = [
        (f"{t.name} vs {name}", settings_differences([t.record.settings], [settings], split))
        for t, name, settings in others
    ]
    if comparisons:
        yield settings_table("diagnostics", comparisons)


def _notes(trials: list[Diagnosed]) -> Iterator[str]:
    """Each is said once, with the trials that it holds for."""
    notes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for trial in trials:
        seeds: dict[tuple[str, str], list[str]] = defaultdict(list)
        for seed in trial.by_seed:
            for note in _notes_on(trial, seed):
                seeds[note].append(str(seed))
        for note, some in seeds.items():
            part = "" if len(some) == len(trial.by_seed) else f" (seed {', '.join(some)})"
            notes[note].append(f"{trial.record.number}{part}")
    for analysis, title in ANALYSES.items():
        if said := [(text, who) for (name, text), who in notes.items() if name == analysis]:
            yield f"{title}. " + " ".join(
                f"Trial{'s' * (len(who) > 1)} {', '.join(who)}: {text}." for text, who in said
            )


def _notes_on(trial: Diagnosed, seed: int) -> Iterator[tuple[str, str]]:
    found = trial.by_seed[seed]
    yield from ((name, f"none, since {why}") for name, why in found.not_applicable.items())
    for name in found.pending:
        state = f"failed ({found.errors[name]})" if name in found.errors else "not finished"
        yield name, f"{state}; run arcl-tune diagnose again"
    if not found.reference:
        yield "cosine", "none; name a joint run on the same images with --reference"
    if cosine := found.cosine:
        which = (
            "the same seed" if cosine.reference_seed == seed else f"seed {cosine.reference_seed}"
        )
        yield "cosine", f"against {cosine.reference}, on {which}"
    if found.head_gradients and "stream/clean/current" not in found.head_gradients.norms[0]:
        yield "head_gradients", "not split by class, since the head has no row for each"
    if surfaces := found.surfaces:
        if not surfaces.around_exemplars:
            yield "surfaces", "around training images of task 1, for lack of its exemplars"
        if surfaces.lacks_earlier_tasks:
            yield "surfaces", "the final model only; record.task_weights: true keeps each task's"
