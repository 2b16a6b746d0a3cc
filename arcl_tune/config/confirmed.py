"""What a confirmation keeps of the search that it confirms, so that its folder can move alone."""

from arcl_tune.config.section import Section


class ConfirmedTrial(Section):
    """The trial of a search that one variant of a confirmation retrains."""

    number: int
    variant: str | None = None  # in the search
