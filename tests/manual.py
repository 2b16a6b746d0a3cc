"""The plug-ins that docs/extending.md shows."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
EXAMPLES = dict(re.findall(r"Save (?:it|this) as\s`(\w+\.py)`.*?```python\n(.*?)```", _PAGE, re.S))


def save_examples():
    """Write them to the working directory, under the names that the page gives."""
    for name, source in EXAMPLES.items():
        Path(name).write_text(source)
