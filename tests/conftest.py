import os

from hypothesis import HealthCheck, settings

# Short calls use the threads that a test asks for, however busy the machine is.
os.environ.setdefault("OMP_DYNAMIC", "false")

# The same examples on every run, however busy the machine is.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
