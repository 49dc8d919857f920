import pytest

from tests.training.synthetic import write_cohort


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("Doe^cohort"))
