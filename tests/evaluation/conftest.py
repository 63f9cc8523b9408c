import pytest


@pytest.fixture
def no_charts(monkeypatch):
    """Write reports without drawing, which takes most of their time."""
    monkeypatch.setattr("fu_flower.reports.write.as_pdf", lambda chart: b"")
    monkeypatch.setattr("fu_flower.reports.page.as_svg", lambda chart: "")
