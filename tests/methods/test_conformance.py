import pytest
from support.methods import FOR_CLIENTS, SMALL
from support.runs import ROOT

from fu_flower import testing
from fu_flower.strategies import registry

EXAMPLE = "random_labels:RandomLabels"


@pytest.fixture(autouse=True)
def beside_the_example(monkeypatch):
    monkeypatch.chdir(ROOT / "examples")


@pytest.mark.parametrize("method", [*registry.METHODS, EXAMPLE])
def test_every_method_conforms(method, tmp_path):
    testing.check_inline(method, tmp_path, SMALL)


def test_every_method_gives_the_same_weights_through_real_flower(tmp_path):
    values = SMALL | {"random-labels.recovery-rounds": 1}
    testing.check_through_flower([*FOR_CLIENTS, EXAMPLE], tmp_path, values)


def test_so_does_every_method_for_a_class(tmp_path):
    for_classes = [name for name in registry.METHODS if "class" in registry.find(name).scopes]
    testing.check_through_flower(for_classes, tmp_path, SMALL)


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        ("Unseeded", "not deterministic"),
        ("NotFinite", "not finite"),
        ("NegativeVariance", "variance negative"),
        ("AsksTheLeaver", "asks client 1, 2, which its `needs` do not declare"),
        ("AsksTheMembers", "asks client 0, 3, 4, which"),
        ("ReadsUpdates", "reads stored updates, which"),
        ("Litters", "outside its own folder: notes.txt"),
    ],
)
def test_a_method_that_breaks_a_rule_does_not(method, fault, tmp_path):
    with pytest.raises(AssertionError, match=fault):
        testing.check_inline(f"support.methods:{method}", tmp_path)


def test_the_guide_shows_the_example_as_it_is():
    source = (ROOT / "examples" / "random_labels.py").read_text("utf-8")
    assert source in (ROOT / "docs/how-to/add-a-method.md").read_text("utf-8")
    assert len(source.splitlines()) < 60
