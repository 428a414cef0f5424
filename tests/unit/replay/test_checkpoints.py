"""Compatibility of stored replay checkpoints."""

from rematch_replay.checkpoints import decode_checkpoint, encode_checkpoint
from rematch_runtime.secrets.environment_files import load_redactor

# Written by release 0.1, with a non-default value in every field.
RELEASED_CHECKPOINT = (
    b'{"step":"setup","session":"s","messages":[{"role":"user","content":"?"}],"conversation":{"session_id":"s","t'
    b'urns":[{"request":"?"}]},"inputs":{"n":1},"values":{"v":1},"cleanup_owed":true,"in_doubt":true,"restarts":tr'
    b'ue,"used_results":[0],"approvals":2,"guide_cost":0.5,"error":"e","misconfigured":true,"cleanup_failed":true}'
)


def test_a_released_checkpoint_loads_and_encodes_to_the_same_bytes():
    state = decode_checkpoint(RELEASED_CHECKPOINT, cipher=None)

    assert state.pipeline_session_id == "s"
    assert state.approval_count == 2
    assert state.used_call_indexes == [0]
    assert encode_checkpoint(state, load_redactor(None), cipher=None) == RELEASED_CHECKPOINT
