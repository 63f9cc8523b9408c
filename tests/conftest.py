import gc
import os
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support.pretend_gpu import pretend_gpus
from support.runs import FAST, LIGHT

import fu_flower
from fu_flower.cli import main
from fu_flower.ops.harm import check_harmless
from fu_flower.runtime.environment import QUIET
from fu_flower.utils.progress import log

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FU_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FU_ID_KEY", str(tmp_path_factory.mktemp("keys") / "ids.key"))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        for name, value in QUIET.items():
            patch.setenv(name, value)
        patch.setattr(os, "fsync", lambda file: None)  # No test cuts the power.
        yield


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory, private_environment):
    return fu_flower.train(tmp_path_factory.mktemp("trained"), FAST, progress=False).path


@pytest.fixture(scope="session")
def light_once(tmp_path_factory, private_environment):
    return fu_flower.train(tmp_path_factory.mktemp("light"), LIGHT, progress=False).path


@pytest.fixture
def trained(request, tmp_path):
    """A conditioned run of four clients and two rounds, free to be changed.

    It has the settings `FAST`, or `LIGHT` for a test with the mark `light`.
    """
    name = "light_once" if request.node.get_closest_marker("light") else "trained_once"
    return Path(shutil.copytree(request.getfixturevalue(name), tmp_path / "run"))


@pytest.fixture
def caplog(caplog, monkeypatch):
    """The product's warnings, which do not reach the root logger while progress is shown."""
    monkeypatch.setattr(log, "propagate", False)
    log.addHandler(caplog.handler)
    yield caplog
    log.removeHandler(caplog.handler)


@pytest.fixture
def fu(capsys):
    """Run the command in this process, and return its status, output and error output."""

    def command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def pretend_gpu():
    """Makes `cuda` a pretend GPU. The test fails if it leaves a broken rule in `faults`."""
    with pretend_gpus() as runtime:
        yield runtime
    assert runtime.faults == []


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    """The device `cuda`: once a pretend GPU, and once a real one."""
    if request.param == "pretend":
        request.getfixturevalue("pretend_gpu")
    return torch.device("cuda")


def pytest_configure(config):
    config.addinivalue_line("markers", "light: `trained` has a small network")
    config.addinivalue_line("markers", "default_policy: `site` opts in to nothing")
    config.addinivalue_line("markers", "charts: reports draw their charts, as in tests/reports")
    config.addinivalue_line("markers", "holds_back: a clearly worse result needs `force`")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all that PyTorch and the rest have imported.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Leave out a report's charts, which take two seconds, unless the test is about them.

    Likewise accept the result of any method that must be named: on a few validation samples,
    rounding decides which is worse. The default method is held back as it is for a user.
    """
    with pytest.MonkeyPatch.context() as patch:
        if item.path.parent.name != "reports" and not item.get_closest_marker("charts"):
            patch.setattr("fu_flower.reports.write.as_pdf", lambda chart: b"")
            patch.setattr("fu_flower.reports.drawing.as_svg", lambda chart: "")
        if not item.get_closest_marker("holds_back"):
            patch.setattr("fu_flower.ops.apply_request.check_harmless", check_only_retraining)
        return (yield)


def check_only_retraining(federation, request, result, method):
    with nullcontext() if method == "retrain" else suppress(fu_flower.BadInput):
        check_harmless(federation, request, result, method)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture
def real_data():
    if not os.environ.get("FU_TEST_DATA"):
        pytest.skip("FU_TEST_DATA does not name a folder of real data sets")
    return Path(os.environ["FU_TEST_DATA"])
