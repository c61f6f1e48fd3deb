import pytest

from tests.distributed import namespace


@pytest.fixture(scope="session")
def inside():
    """Calls a function inside the namespace."""
    if obstacle := namespace.obstacle():
        pytest.skip(f"Ray's tests need a network namespace: {obstacle}")
    with namespace.isolated() as call:
        yield call


@pytest.fixture(scope="session")
def address(inside):
    return inside(namespace.start_cluster, 2)
