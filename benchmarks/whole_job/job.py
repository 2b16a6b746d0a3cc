"""The job that both sides do: a search of α, β and ρ, a widening of α, and an ablation."""

from pathlib import Path
from typing import Any

import yaml

from benchmarks.replay import Space, Table

ABLATION = Path(__file__).parents[2] / "search_spaces" / "ablation_components.yaml"
STAGES = ("search", "widening", "ablation")


def ablation_variants() -> list[dict[str, Any]]:
    return list(yaml.safe_load(ABLATION.read_text("utf-8"))["variants"].values())


def spaces(table: Table) -> list[Space]:
    """The first search has the paper's positive values of α, and the widened one has them all."""
    positive = [alpha for alpha in table.space["aflc.alpha"] if alpha > 0]
    return [table.space | {"aflc.alpha": positive}, table.space]
