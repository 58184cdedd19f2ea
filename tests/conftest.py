import os

import pytest
from hypothesis import settings

from raybow.common.tensorflow.startup import default_variables, import_tensorflow

# These networks are too small to gain from a second thread, or from a compiler that takes half as long again.
# Workers on Ray, and commands, compile as they do for users.
with default_variables(XLA_FLAGS="--xla_backend_optimization_level=1"):
    import_tensorflow(threads=1)

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """The tests' many workers share what XLA compiles, and leave the user's cache alone."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "XDG_CACHE_HOME", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")
        )
        yield
