"""Every public name is there, and takes the calls that it took."""

import pkgutil
import re
from dataclasses import replace

import pytest
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import Strategy

import fu_flower
from fu_flower import FedAvg, Local, Method, Need, strategies
from fu_flower.compat.names import KEYWORDS, MODULE_NAMES
from fu_flower.strategies import Kept, Stage
from release import names
from release.surface import parameters, recorded

SIGNATURES = recorded("signatures")


@pytest.mark.parametrize(
    ("module", "then"), [(fu_flower, names.TOP), (strategies, names.STRATEGIES)]
)
def test_a_star_import_gives_what_it_gave(module, then):
    found = {}
    exec(f"from {module.__name__} import *", found)
    assert [name for name in then if not callable(found.get(name))] == []


@pytest.mark.parametrize("reference", names.SHOWN)
def test_what_the_manual_shows_can_be_imported(reference):
    assert pkgutil.resolve_name(reference) is not None


@pytest.mark.parametrize("owner", names.MEMBERS)
def test_a_class_has_its_members(owner):
    kind = pkgutil.resolve_name(owner)
    assert [name for name in names.MEMBERS[owner].split() if not hasattr(kind, name)] == []


def as_released(reference, parameter):
    """Name a parameter by its released alias. The calls in test_keywords.py use each of those."""
    function = reference.partition(":")[2]
    function = MODULE_NAMES["fu_flower.strategies"].get(function, function)
    for old, new in (KEYWORDS.get(function) or KEYWORDS.get(f"{function}.__init__", {})).items():
        parameter = re.sub(rf" {new}\b", f" {old}", parameter)
    return parameter


@pytest.mark.parametrize("reference", SIGNATURES)
def test_parameters_stay_and_new_ones_are_optional(reference):
    then, now = SIGNATURES[reference], parameters(reference)
    now = [as_released(reference, own) for own in now]
    # A parameter that was required may have become optional.
    now = [bare if (bare := own.partition("=")[0]) in then else own for own in now]
    positional = [own for own in then if own.startswith("POSITIONAL")]
    assert now[: len(positional)] == positional
    assert set(then) <= set(now)
    assert all("=" in own or own.startswith("VAR_") for own in set(now) - set(then))


def test_the_classes_are_related_as_they_were():
    assert issubclass(FedAvg, Strategy)
    for name in set(names.TOP) & set(names.STRATEGIES):
        assert getattr(fu_flower, name) is getattr(strategies, name)
    for name, spelt in names.METHODS.items():
        method = getattr(strategies, name)
        assert (issubclass(method, Method), method.name) == (True, spelt)
    afresh = {name for name in names.METHODS if getattr(strategies, name).starts_afresh}
    assert afresh == {"FedSycle", "Knot", "Retrain"}
    assert issubclass(fu_flower.BadInput, ValueError)
    assert issubclass(fu_flower.RunFailed, RuntimeError)
    assert isinstance(pkgutil.resolve_name("fu_flower.server_app:app"), ServerApp)
    assert isinstance(pkgutil.resolve_name("fu_flower.client_app:app"), ClientApp)


def test_the_methods_are_listed_with_their_needs():
    now, then = {m["name"]: m["needs"] for m in fu_flower.methods()}, recorded("methods")
    assert {name: now.get(name) for name in then} == then


def test_needs_and_kept_have_their_members_and_values():
    needs = "conditioned-model stored-updates leaver-online retained-data server-data own-training"
    for kind, values in ((Need, needs), (Kept, "updates first-round sums last-models")):
        for value in values.split():
            assert getattr(kind, value.upper().replace("-", "_")) == kind(value) == value
    assert (Method.keeps, Method.starts_afresh) == ({Kept.UPDATES}, False)


def test_local_and_stage_have_their_fields():
    local = replace(Local(print, 0.1, 2, {"a": 1}, True, True), scored=False)
    assert (local.handler, local.lr, local.epochs, local.given) == (print, 0.1, 2, {"a": 1})
    assert (local.each, local.everyone, local.scored) == (True, True, False)
    stage = Stage("forget", "1", 2, "mine")
    assert (stage.name, stage.request, stage.replicate, stage.method) == ("forget", "1", 2, "mine")
    assert (stage.label, stage.title) == ("mine", "mine 2")
