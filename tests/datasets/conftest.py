import logging

import pytest
from spirit.errors import log


@pytest.fixture
def notices(monkeypatch):
    """The notices that are logged during a test."""
    handler, said = logging.Handler(logging.WARNING), []
    handler.emit = lambda record: said.append(record.getMessage())
    monkeypatch.setattr(log, "handlers", [handler])
    return said
