"""Makes property-based tests quick and repeatable. `--hypothesis-profile=thorough` searches further."""

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """No test, and no process that one starts, touches the user's cache of compiled code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QFUSE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
