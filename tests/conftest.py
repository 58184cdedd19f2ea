import os

import pytest
from hypothesis import settings

from raybow.common.tensorflow.startup import default_variables, import_tensorflow

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    # Most tests compile for longer than they run. Workers, and the tests of learning, compile as users do.
    quick = (
        {} if config.option.markexpr == "learning" else {"XLA_FLAGS": "--xla_backend_optimization_level=1"}
    )
    with default_variables(**quick):
        import_tensorflow(threads=1)  # As in a worker: the networks here are too small for more to help.


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """The tests' many workers share what XLA compiles, and leave the user's cache alone."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "XDG_CACHE_HOME", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")
        )
        yield
