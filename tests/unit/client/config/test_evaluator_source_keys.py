import pytest

from rematch.config.python_code import read_code
from rematch_importers.errors import InvalidFileError


def test_an_api_key_in_a_module_that_an_evaluator_imports_is_rejected(tmp_path):
    api_key = "sk-proj-" + "Ab3d" * 8
    (tmp_path / "shop_settings.py").write_text(f"MODEL = 'small'\nAPI_KEY = '{api_key}'\n")
    (tmp_path / "metrics.py").write_text("import shop_settings\ndef correct(conversation, case): ...\n")

    with pytest.raises(InvalidFileError, match=r"shop_settings\.py\D+2\b.*contains an API key") as raised:
        read_code(tmp_path, "metrics.py", "correct")
    assert api_key not in str(raised.value)
