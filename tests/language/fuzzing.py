from hypothesis import HealthCheck, settings

# The same examples on every run, however busy the machine is.
seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
