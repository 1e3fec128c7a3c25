import pytest
from scripted_network import Harness


@pytest.fixture
def harness(tiny_weights, monkeypatch):
    return Harness(tiny_weights, monkeypatch)
