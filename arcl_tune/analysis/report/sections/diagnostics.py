"""What `diagnose` found, with the diagnosed trials side by side."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.differences import settings_differences
from arcl_tune.analysis.estimates import spread
from arcl_tune.analysis.report.blocks import Block, Table, TableRows, TableValue, settings_table
from arcl_tune.analysis.report.sections.diagnostics_plots import Diagnosed, plots
from arcl_tune.analysis.words import listed
from arcl_tune.config.protocol import Split
from arcl_tune.errors import InputError
from arcl_tune.study.store.diagnosis import ANALYSES, DIAGNOSIS_FILE, HeadGradients, read_diagnosis
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.snapshot import Snapshot, Trial

MOST_TRIALS = 6
_SIGMA = 0.3  # the weight noise that the table shows


def blocks(folder: StudyFolder, snapshot: Snapshot) -> list[Block]:
    trials, problems = _read(folder, snapshot)
    if not trials:
        return [*problems]
    shown, hidden = trials[:MOST_TRIALS], [str(t.record.number) for t in trials[MOST_TRIALS:]]
    if hidden:
        problems.append(f"These trials were diagnosed but are not shown: {', '.join(hidden)}.")
    opening = (
        "These are the papers' analyses, run on fixed samples of images. They describe the models, "
        "but do not test whether the models differ."
    ) + "".join(f" Trial {t.record.number} is {t.record.label}." for t in shown if t.record.label)
    tables = [_table(shown), *_settings(shown, snapshot.study.spec.split)]
    return [opening, *tables, *_notes(shown), *problems, *plots(shown)]


def _read(folder: StudyFolder, snapshot: Snapshot) -> tuple[list[Diagnosed], list[str]]:
    """The diagnosed trials, and a sentence for each diagnosis that cannot be read."""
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
                    problems.append(f"A diagnosis was left out: {error}.")
        if by_seed:
            trials.append(Diagnosed(trial.record, by_seed))
    return trials, problems


def _in_order(snapshot: Snapshot) -> list[Trial]:
    """A sweep's baseline, then the trials from best to worst, then the rest."""
    spec = snapshot.study.spec
    baseline = ranking.in_file_order(snapshot)[:1] if spec.kind == "sweep" else []
    return [*baseline, *ranking.contenders(snapshot), *snapshot.trials]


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

    rows: TableRows = [["seeds diagnosed", *(len(t.by_seed) for t in trials)]]
    for name, analysis, measure in _ROWS:
        cells = [cell(trial, analysis, measure) for trial in trials]
        if any(cells):
            rows.append([name, *cells])
    caption = (
        "Values are mean ± standard deviation over seeds. An AUC of 0.5 means that the model "
        "treats task 1's exemplars like its other training images. An AUC of 1 means that the "
        "model has memorised the exemplars. A smaller Hessian trace means a flatter loss."
    )
    columns = ["measure", *(trial.name for trial in trials)]
    return Table("diagnostics", caption, columns, rows, digits=2)


def _settings(trials: list[Diagnosed], split: Split) -> Iterator[Table]:
    """The settings in which each trial differs from the first, and from its joint reference."""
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
    """The notes on each analysis. A note is given once, with the trials to which it applies."""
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
                f"For {'trials' if len(who) > 1 else 'trial'} {listed(who)}, {text}."
                for text, who in said
            )


def _notes_on(trial: Diagnosed, seed: int) -> Iterator[tuple[str, str]]:
    found = trial.by_seed[seed]
    for name, why in found.not_applicable.items():
        yield name, f"there is no result, since {why}"
    for name in found.pending:
        state = f"failed ({found.errors[name]})" if name in found.errors else "has not finished"
        yield name, f"the analysis {state}. Run 'arcl-tune diagnose' again"
    if not found.reference:
        yield "cosine", "there is no result. Name a joint run on the same images with --reference"
    if cosine := found.cosine:
        on = "the same seed" if cosine.reference_seed == seed else f"seed {cosine.reference_seed}"
        yield "cosine", f"the joint model is {cosine.reference}, on {on}"
    if found.head_gradients and "stream/clean/current" not in found.head_gradients.norms[0]:
        yield "head_gradients", "the norm is not split by class, since the head has no class rows"
    if found.surfaces and not found.surfaces.around_exemplars:
        yield "surfaces", "task 1 has no exemplars, so its training images are used"
    if found.surfaces and found.surfaces.lacks_earlier_tasks:
        yield "surfaces", "only the final model was kept. Set record.task_weights to keep them all"
