"""The names of a confirmation's variants."""

from arcl_tune.study.store.snapshot import BASELINE, variant_name, winner_name

__all__ = ["BASELINE", "variant_name", "winner_name"]
