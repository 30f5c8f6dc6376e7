import json
import shutil

import pytest

from samebits import LanguageModel
from tests.samebits.language.checkpoints import write_checkpoint


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def lm(llama):
    return LanguageModel(llama, "cpu")


@pytest.fixture
def edited(llama, tmp_path):
    """Gives a copy of the checkpoint, with other settings in its config.json."""

    def copy(**settings):
        folder = shutil.copytree(llama, tmp_path / "copy", dirs_exist_ok=True)
        (folder / "config.json").write_text(json.dumps(json.loads((llama / "config.json").read_text()) | settings))
        return folder

    return copy
