import os

import pytest
from hypothesis import settings

from raybow.common.tensorflow.startup import default_variables, import_tensorflow

# These networks are too small to gain from a second thread, or from a compiler that takes over twice as long.
# Workers on Ray, and commands, compile as they do for users.
QUICK_COMPILER = [
    "--xla_backend_optimization_level=1",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true,xla_cpu_disable_loop_unrolling=true",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "--xla_disable_hlo_passes=cpu-parallel-task-assigner",
    "--xla_cpu_multi_thread_eigen=false",
]
with default_variables(XLA_FLAGS=" ".join(QUICK_COMPILER)):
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
