import contextlib

import pytest
from harness import Plant
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@contextlib.contextmanager
def _plant(directory):
    with contextlib.closing(Plant(directory)) as plant:
        yield plant
        print(plant.log)
        assert "Traceback" not in plant.log, plant.log


@pytest.fixture
def plant(tmp_path):
    """An empty `Plant`. A traceback in any of its processes' logs fails the test."""
    with _plant(tmp_path) as plant:
        yield plant


@pytest.fixture(scope="module")
def shared_plant(tmp_path_factory):
    """The same for a whole module, since starting a hub takes most of a second."""
    with _plant(tmp_path_factory.mktemp("plant")) as plant:
        yield plant
