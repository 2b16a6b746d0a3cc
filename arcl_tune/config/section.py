"""What settings are declared with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Text:
    """Marks a setting that takes one of some words, or else what `read` accepts.

    A list is kept as text with commas, so that every setting fits one table cell and one --set.
    """

    words: tuple[str, ...]
    read: Callable[[str], str] | None = None
    is_list: bool = False


Weight = Annotated[float, Field(ge=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]
