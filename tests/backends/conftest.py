import pytest

from wideqnn._backends.cuda import pauli


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(pauli, "LONGEST_PRINTED", -1)
