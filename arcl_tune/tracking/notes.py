"""MLflow's descriptions: Markdown that we share with the user, whose own lines stay."""

import hashlib
import html
import re
from collections.abc import Mapping

NOTE_TAG = "mlflow.note.content"
OWN_LINES_TAG = "mlflow.arcl.lines"  # MLflow's pages hide the tags that start with its name


def as_text(text: str) -> str:
    """Markdown that shows the text as it is."""
    return "\n".join(_escaped(line.strip()) for line in text.splitlines())


def _escaped(line: str) -> str:
    line = re.sub(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|^[-+=#]", r"\\\g<0>", line)
    line = html.escape(re.sub(r"^(\d+)\. ", r"\1\\. ", line), quote=False)
    # MLflow also makes an emoji of :smile:, and a link of @name.
    return re.sub(r":(?=\S+:)|@", lambda match: f"&#{ord(match[0])};", line)


def as_code(text: str) -> str:
    """Markdown that shows lines to type."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def with_own_text(tags: Mapping[str, str], text: str) -> dict[str, str]:
    """The tags of a description that holds the user's lines, and then `text` in place of ours.

    We know our lines by their digests, so a line that the user has edited is the user's.
    """
    own = set(tags.get(OWN_LINES_TAG, "").split()) | set(digests(text).split())
    lines = tags.get(NOTE_TAG, "").splitlines()
    theirs = "\n".join(line for line in lines if digests(line) not in own).strip("\n")
    return {OWN_LINES_TAG: digests(text), NOTE_TAG: "\n\n".join(filter(None, (theirs, text)))}


def digests(text: str) -> str:
    """A digest of each line that is not blank."""
    lines = filter(None, map(str.strip, text.splitlines()))
    return " ".join(hashlib.sha256(line.encode()).hexdigest()[:8] for line in lines)
