"""What only a sweep's file has: variants and a grid."""

import math
import re
from collections.abc import Mapping

from arcl_tune.config.key import Key
from arcl_tune.config.nodes import Node
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.space import read_dimension

MAX_CELLS = 10_000
_OTHER_PRESETS = "default"


def variant_nodes(node: Node) -> dict[str, Node]:
    """Each variant's settings, by its name."""
    if isinstance(node.content, list):
        raise node.error("write each variant as 'name: {setting: value}', not as a list")
    variants = node.fields()
    for name, variant in variants.items():
        if not name.strip() or len(name) > 100 or re.search(r"[\x00-\x1f\x7f]", name):
            raise variant.error(
                "a variant's name has 1 to 100 characters, and no control character"
            )
    return variants


def for_preset(node: Node, preset: str) -> Node:
    """A grid's values, which may be given for each preset."""
    if not isinstance(node.content, dict) or {"low", "high"} & node.content.keys():
        return node
    lists = node.fields([*PRESETS, _OTHER_PRESETS])
    if found := lists.get(preset) or lists.get(_OTHER_PRESETS):
        return found
    raise node.error(f"this setting has no values for the preset {preset}, and no {_OTHER_PRESETS}")


def read_grid(
    nodes: Mapping[str, Node], keys: Mapping[str, Key], variants: int
) -> dict[str, list[object]]:
    """Each key's values, in the order written."""
    grid: dict[str, list[object]] = {}
    cells = variants
    for key, node in nodes.items():
        dimension = read_dimension(node, keys[key])
        if math.isinf(dimension.size) or getattr(dimension, "log", False):
            raise node.error("a grid takes a list, or a range with a step")
        if (cells := cells * int(dimension.size)) > MAX_CELLS:
            raise node.error(
                f"this setting makes {cells:,} cells, and a sweep takes at most {MAX_CELLS:,}"
            )
        if isinstance(node.content, list):
            grid[key] = [keys[key].read(item) for item in node.items()]
        else:
            grid[key] = [dimension.value_at(index) for index in range(int(dimension.size))]
    return grid
