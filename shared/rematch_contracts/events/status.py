"""The status of an Experiment or a side."""

from enum import StrEnum

from rematch_contracts.events.experiments import ExperimentEvent


class Status(StrEnum):
    REPLAYING = "Replaying"
    SCORING = "Scoring"
    FINISHED = "Finished"
    FAILED = "Failed"

    @property
    def is_terminal(self) -> bool:
        return self in (Status.FINISHED, Status.FAILED)


class StatusChanged(ExperimentEvent):
    """The status derived from the log up to this event, for consumers that do not derive it themselves."""

    status: Status
