"""The options of `evaluate` that choose an attack and its threats."""

from collections.abc import Sequence
from typing import Any

from arcl_tune.api.arguments import to_choice
from arcl_tune.config.keys import KEYS
from arcl_tune.config.nodes import from_python
from arcl_tune.config.presets import preset_values
from arcl_tune.config.threats import unit_problem
from arcl_tune.errors import InputError
from arcl_tune.metrics import ATTACKS
from arcl_tune.study.store.attack_records import PGD_ATTACKS
from arcl_tune.study.store.outcomes import AttackPlan
from arcl_tune.study.store.snapshot import Runs


def read_plan(
    preset: str,
    attack: str | None,
    eps: float | str | Sequence[float | str] | None,
    norm: str | None,
    steps: int | None,
) -> AttackPlan:
    """The plan that the options ask for, on all images and as yet without runs."""
    if attack is None and eps is None and norm is None and steps is None:
        raise InputError(
            f"give --attack, which can be {', '.join(ATTACKS)}; or give --eps, --norm or --steps "
            "to run PGD under another threat"
        )
    name = "pgd" if attack is None else to_choice(attack, "--attack", ATTACKS)
    if steps is not None and name not in PGD_ATTACKS:
        raise InputError(
            f"--steps: {name} has its own budget; it is for {' or '.join(PGD_ATTACKS)}"
        )
    radii = from_python(eps.split(",") if isinstance(eps, str) else eps, "--eps")
    chosen = _read("threat.norm", norm, "--norm")
    return AttackPlan(
        name,
        images=None,
        runs=[],
        eps=() if eps is None else tuple(sorted(set(map(KEYS["threat.eps"].read, radii.items())))),
        norm=chosen,
        steps=_read("threat.train_steps", steps, "--steps"),
        usual_eps=preset_values(preset, chosen)["threat.eps"],
    )


def refuse_unfit_threats(plan: AttackPlan, runs: Runs) -> None:
    """Refuse a plan that has no meaning under the norms of these runs."""
    attacks = {attack for _, run in runs for attack in plan.attacks_on(run).values()}
    norms = {attack.norm for attack in attacks}
    if plan.eps and len(norms) > 1:
        raise InputError(
            "--eps: the runs have different norms, so say with --norm which one it is in"
        )
    if plan.name == "rays" and "l2" in norms:
        raise InputError(
            "--attack: RayS has no L2 form; use autoattack, whose Square attack needs no gradient "
            "either, or give --norm linf"
        )
    for eps in plan.eps:
        if problem := unit_problem(next(iter(norms)), eps):
            raise InputError(f"--eps: {problem}")


def _read(key: str, value: Any, option: str) -> Any:
    """An option's value, read as the setting `key` is; None if it is not given."""
    return None if value is None else KEYS[key].read(from_python(value, option))
