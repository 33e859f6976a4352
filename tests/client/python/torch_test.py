"""PyTorch's tensors as outputs, its types, and results as tensors."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import gemm_client

torch = pytest.importorskip("torch")

A = torch.arange(6.0).reshape(2, 3) % 3
TYPES = ["float64", "float32", "float16", "bfloat16", "complex64", "int64", "int8", "bool"]


@pytest.mark.parametrize("name", TYPES)
def test_a_tensor_is_an_output(client, name):
    dtype = getattr(torch, name)
    a, expected = A.to(dtype), (A.T @ A).to(dtype)
    for key in (numpy.s_[:3, :3], numpy.s_[::2, ::2]):
        for transposed in (False, True):
            whole = torch.zeros(6, 6, dtype=dtype)
            out = whole[key].T if transposed else whole[key]
            assert client.matmul(a.T, a, out=out) is out
            assert torch.equal(out, expected)
            out.zero_()
            assert not whole.any()


def test_an_output_can_be_an_input_or_of_another_type(client):
    out = torch.ones(2, 2, dtype=torch.bfloat16)
    client.matmul(A, A.T, out, c=out)
    assert torch.equal(out.float(), A @ A.T + 1)
    assert client.matmul(A[0], A[0], out=torch.zeros(())).item() == 5
    with torch.inference_mode():
        assert torch.equal(client.matmul(A, A.T, out=torch.zeros(2, 2)), A @ A.T)


def test_outputs_that_pytorch_refuses_are_refused(client):
    for out, error, message in [
        (torch.zeros(2, 2, requires_grad=True), ValueError, "detach"),
        (torch.zeros(2).expand(2, 2), ValueError, "expanded"),
        (torch.zeros(2, 2, dtype=torch.complex64).conj(), ValueError, "conjugated"),
        (torch.zeros(3, 2), ValueError, "shape"),
        (torch.zeros(2, 2, device="meta"), TypeError, "CPU"),
        (torch.zeros(2, 2).to_sparse(), TypeError, "dense"),
        (torch.zeros(2, 2, dtype=torch.int32), TypeError, "cannot cast"),
    ]:
        with pytest.raises(error, match=message):
            client.matmul(A, A.T, out=out)


def test_autograd_notices_that_an_output_was_overwritten(client):
    weight = torch.ones(2, 2, requires_grad=True)
    loss = (weight * weight).sum()
    with torch.no_grad():
        client.matmul(A, A.T, out=weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", [*TYPES, "uint8", "float8_e4m3fn", "float8_e5m2"])
def test_its_types_are_numpys(client, name):
    dtype = getattr(torch, name)
    stored = client.put(A, dtype=dtype)
    assert stored.dtype == client.empty(1, dtype).dtype == numpy.dtype(name)
    assert torch.equal(
        gemm_client.to_torch(stored).to(torch.cdouble), A.to(dtype).to(torch.cdouble)
    )


def test_a_product_takes_its_types(client):
    found = client.matmul(A, A.T, dtype=torch.bfloat16, out_dtype=torch.float16)
    assert_array_equal(found, (A @ A.T).half().numpy(), strict=True)
    assert client.put(A).astype(torch.bfloat16).dtype.name == "bfloat16"
    with pytest.raises(TypeError, match=r"dtype is torch\.qint8, but must be"):
        client.matmul(A, A.T, dtype=torch.qint8)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])
def test_a_result_becomes_a_tensor_without_a_copy(client, name):
    dtype = getattr(torch, name)
    result = client.matmul(A, A.T, out_dtype=dtype)
    tensor = gemm_client.to_torch(result)
    assert (tensor.dtype, tensor.data_ptr()) == (dtype, result.ctypes.data)
    assert torch.equal(gemm_client.to_torch(result[::-1, :1]).float(), (A @ A.T).flip(0)[:, :1])
    assert gemm_client.to_torch(result[0, 0]).float().item() == 5
    result.flags.writeable = False
    assert gemm_client.to_torch(result).data_ptr() != result.ctypes.data
    del result
    assert torch.equal(tensor.float(), A @ A.T)
