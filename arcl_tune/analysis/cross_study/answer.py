"""Decide what a report on several studies may claim."""

from collections.abc import Iterator

from arcl_tune.analysis import ranking
from arcl_tune.analysis.attack_sets import attack_images
from arcl_tune.analysis.choices import choices_of
from arcl_tune.analysis.cross_study.claims import (
    CrossStudyAnswer,
    GapClaim,
    NoWinner,
    ProtocolClaim,
    RowClaim,
    StudyClaim,
)
from arcl_tune.analysis.cross_study.entries import Entry, Studies, originals
from arcl_tune.analysis.cross_study.gaps import Family
from arcl_tune.analysis.cross_study.pairs import Pair, chosen_pairs, leaders_of
from arcl_tune.analysis.cross_study.protocols import Protocol
from arcl_tune.analysis.estimates import spread_of
from arcl_tune.analysis.health import health_of
from arcl_tune.analysis.scores import ERROR_RATE
from arcl_tune.analysis.study_stats import MAIN_METRICS
from arcl_tune.analysis.tuning import tunings_of
from arcl_tune.metrics import ATTACKS, SCENARIOS
from arcl_tune.study.store.snapshot import Snapshot


def cross_study_answer(studies: Studies, entries: list[Entry]) -> CrossStudyAnswer:
    """Every claim of the report, as `answer.json` holds it."""
    groups: dict[Protocol, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.protocol, []).append(entry)
    protocols, planned = {}, []
    for number, (protocol, group) in enumerate(groups.items(), start=1):
        names = list(dict.fromkeys(entry.study for entry in group))
        objective = _objective([studies[name] for name in names], protocol)
        finished = [entry for entry in group if entry.is_finished]
        leaders = leaders_of(studies, finished, objective)
        pairs, omits = chosen_pairs(finished, leaders)
        protocols[protocol] = claim = ProtocolClaim(
            number=number,
            protocol=protocol,
            studies=names,
            objective=objective,
            leading_rows=[leader.number for leader in leaders],
            omits_pairs=omits,
        )
        planned.append((claim, finished, pairs))
    # Each set of seeds in each protocol has its own test of all pairs, and they share the rate.
    tested = (pair for _, _, pairs in planned for pair in pairs if pair.test != "one seed")
    error_rate = ERROR_RATE / max(1, len({(p.one.protocol, p.paired_seeds) for p in tested}))
    comparisons = []
    for claim, finished, pairs in planned:
        family = Family(finished, error_rate)
        comparisons += [_gap(pair, family, claim) for pair in pairs]
    shared = originals(entries)
    return CrossStudyAnswer(
        studies=[_study(name, snapshot) for name, snapshot in studies.items()],
        protocols=list(protocols.values()),
        rows=[_row(e, protocols[e.protocol].number, shared.get(e)) for e in entries],
        comparisons=comparisons,
        confidence=1 - error_rate,
    )


def _objective(snapshots: list[Snapshot], protocol: Protocol) -> str:
    """The studies' first objective if they agree on it, and otherwise class-IL balanced FAA."""
    first, *others = {snapshot.study.spec.objectives[0] for snapshot in snapshots}
    return f"{protocol.split}/class_il/balanced_faa" if others else first


def _study(name: str, snapshot: Snapshot) -> StudyClaim:
    spec = snapshot.study.spec
    finished = [trial for trial in snapshot.trials if trial.status == "finished"]
    return StudyClaim(
        name=name,
        kind="confirmation" if spec.confirms else spec.kind,
        seeds=spec.seeds,
        is_complete=snapshot.is_complete,
        finished_trials=len(finished),
        planned_trials=snapshot.study.trial_count,
        chosen_early=spec.chosen_early,
        without_winner=list(
            (_without_winner if spec.kind == "search" else _without_cell)(snapshot)
        ),
        records_code=all(run.code is not None for trial in finished for run in trial.runs),
        health=health_of(snapshot),
    )


def _without_winner(snapshot: Snapshot) -> Iterator[tuple[str | None, NoWinner]]:
    for variant, search in snapshot.searches().items():
        if not any(trial.status == "finished" for trial in search.trials):
            yield variant, "no finished trial"
        elif not ranking.contenders(search):
            yield variant, "no feasible trial"


def _without_cell(snapshot: Snapshot) -> Iterator[tuple[str | None, NoWinner]]:
    """The methods of which a confirmation retrains no trial."""
    present = {choice.method for choice in choices_of(snapshot)}
    for method, tuning in tunings_of(snapshot).items():
        if method in present:
            continue
        if tuning.winner is not None:
            yield method, "no confirmed trial"
        else:
            yield (
                method,
                "no feasible trial" if "infeasible" in tuning.trials else "no finished trial",
            )


def _row(entry: Entry, protocol: int, original: Entry | None) -> RowClaim:
    trial = entry.trial
    return RowClaim(
        row=entry.number,
        study=entry.study,
        cell=entry.cell,
        trial=trial.record.number,
        params=trial.record.params,
        status=trial.status,
        protocol=protocol,
        seeds=entry.seeds,
        is_optimistic=entry.is_optimistic,
        best_of=len(entry.chosen_from) or None,
        choice=entry.choice,
        shares_runs_with=original.number if original else None,
        scores={metric: spread_of(trial, metric) for metric in trial.means},
        attack_images=attack_images(trial, trial.means),
    )


def _gap(pair: Pair, family: Family, protocol: ProtocolClaim) -> GapClaim:
    split, objective = protocol.protocol.split, protocol.objective
    names = [objective.rpartition("/")[2], *MAIN_METRICS, *(f"{name}_faa" for name in ATTACKS)]
    metrics = [f"{split}/{each}/{name}" for each in SCENARIOS for name in dict.fromkeys(names)]
    gaps = {metric: gap for metric in metrics if (gap := family.gap(pair, metric))}
    return GapClaim(
        name=f"{pair.one.name} vs {pair.other.name}",
        row=pair.one.number,
        against=pair.other.number,
        protocol=protocol.number,
        test=pair.test,
        paired_seeds=list(pair.paired_seeds),
        objective=objective,
        difference=gaps[objective],
        verdict="untested" if gaps[objective].low is None else gaps[objective].verdict(objective),
        by_metric=gaps,
        attack_images=attack_images(pair.sides[0], gaps),
        settings=pair.differences,
    )
