import pytest

import compsmc


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return compsmc.read(tmp_path / name, **options)

    return from_text
