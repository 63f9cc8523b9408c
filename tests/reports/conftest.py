import shutil

import pytest
from reports.browser import Browser
from reports.made_up import HOSTILE, made_up_run

from fu_flower.reports.write import write_report


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A reported run in which every name that a user can choose is markup, a formula or CJK."""
    run = made_up_run(
        tmp_path_factory.mktemp("reports") / "<i>run",
        clients=HOSTILE,
        classes=HOSTILE,
        domains=HOSTILE,
        models=("zerofu", "<b>x</b>", "_$a^b$猫"),
        ticket="</title><script>document.title='run'</script>",
    )
    write_report(run)
    return run


@pytest.fixture
def no_charts(monkeypatch):
    """Reports are written without drawing their figures, which takes most of their time."""
    monkeypatch.setattr("fu_flower.reports.write.as_pdf", lambda chart: b"")
    monkeypatch.setattr("fu_flower.reports.drawing.as_svg", lambda chart: "")


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with Browser(program, tmp_path_factory.mktemp("profile")) as started:
        yield started
