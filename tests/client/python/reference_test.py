"""docs/python-reference.md has every public name and parameter, and no others."""

import dataclasses
import inspect
import re

import pytest

import gemm_client
from daemons import ROOT
from gemm_client._product import Options

TEXT = (ROOT / "docs" / "python-reference.md").read_text()
CLASSES = [gemm_client.Client, gemm_client.StoredMatrix, gemm_client.Future]


def members_of(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("gemm_client")]
    return sorted({name for base in own for name in vars(base) if not name.startswith("_")})


def signature_of(function):
    """As the page writes it: with defaults, and without `self` and annotations."""
    given = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in given if one.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


@pytest.mark.parametrize("kind", CLASSES)
def test_members_and_their_signatures(kind):
    assert sorted(set(re.findall(rf"`{kind.__name__}\.(\w+)", TEXT))) == members_of(kind)
    for name in members_of(kind):
        if inspect.isfunction(member := getattr(kind, name)):
            assert f"`{kind.__name__}.{name}{signature_of(member)}`" in TEXT


@pytest.mark.parametrize("name", gemm_client.__all__)
def test_exports_and_their_fields(name):
    value = getattr(gemm_client, name)
    if inspect.isfunction(value) or value is gemm_client.Client:
        assert f"`{name}{signature_of(value)}`" in TEXT
    elif value not in CLASSES:
        (row,) = re.findall(rf"^\| `{name}` \|.*", TEXT, re.MULTILINE)
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        own = [member for member in vars(value) if not member.startswith("_")]
        for member in [*own, *(field.name for field in fields)]:
            assert f"`{member}`" in row


def test_the_options_of_a_product():
    section = TEXT.split("### `Client.matmul(")[1].split("###")[0]
    first_cells = " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == {"out", "keep", *Options.__annotations__}


def test_the_dask_module():
    pytest.importorskip("distributed")
    from gemm_client import dask

    for name in dask.__all__:
        assert f"`dask.{name}{signature_of(getattr(dask, name))}`" in TEXT
