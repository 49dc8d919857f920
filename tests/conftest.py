import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data with known answers."""
    folder = os.environ.get("DEEPTOF_REFERENCE_DATA")
    if not folder:
        pytest.skip("set DEEPTOF_REFERENCE_DATA to the folder of public reference data")
    return Path(folder)
