import pytest


@pytest.fixture
def real_data():
    """Gives a registered data set's files from the mirror or the cache, and never downloads."""
    from reprobook.data import DataUnavailable, fetch

    def files(name):
        try:
            return fetch(name, download=False)
        except DataUnavailable:
            pytest.skip(f"needs the {name} data: run `reprobook data fetch {name}`")

    return files
