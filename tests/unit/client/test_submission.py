"""How a rejected start command is reported."""

from unittest.mock import Mock

import pytest

from rematch.client import Client
from rematch.config.experiment_file import ExperimentFile
from rematch.errors import Refused, RematchError
from rematch.submission import ExperimentSubmitter
from tests.support.project import MINIMAL_EXPERIMENT


@pytest.mark.parametrize(
    ("code", "is_dataset_stored", "expects_file_hint"),
    [("unknown_name", False, True), ("unknown_name", True, False), ("too_large", False, False)],
)
def test_a_missing_dataset_file_is_detected_from_the_code_and_not_the_message(
    tmp_path, code, is_dataset_stored, expects_file_hint
):
    client = Mock(Client, local=False)
    client.with_project.return_value = client
    client.send.side_effect = Refused("Any message.", code)
    client.get.return_value.items = ["entry"] if is_dataset_stored else []

    with pytest.raises(RematchError) as raised:
        ExperimentSubmitter(ExperimentFile.model_validate(MINIMAL_EXPERIMENT), tmp_path).start(client)

    hint = f"There is no file {tmp_path / 'd'}. " if expects_file_hint else ""
    assert str(raised.value) == f"{hint}Any message."
