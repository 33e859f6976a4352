"""Runs the first MLP block of OpenAI's GPT-2 through gemmd, and compares it with NumPy.

    pip install huggingface_hub safetensors
    python gpt2_mlp.py [model.safetensors]

Without an argument it downloads openai-community/gpt2 (548 MB) into Hugging Face's cache.
"""

import sys
from typing import Any

import numpy
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import safe_open

import gemm_client

Array = NDArray[Any]
LAYERS = ("c_fc.weight", "c_fc.bias", "c_proj.weight", "c_proj.bias")


def load(path: str) -> tuple[list[Array], Array]:
    """The block's parameters, and inputs for it: 8 sequences of 128 random tokens, normalised."""
    with safe_open(path, framework="numpy") as model:
        parameters = [model.get_tensor(f"h.0.mlp.{name}") for name in LAYERS]
        words, positions = model.get_tensor("wte.weight"), model.get_tensor("wpe.weight")
        gain, shift = model.get_tensor("h.0.ln_2.weight"), model.get_tensor("h.0.ln_2.bias")
    tokens = numpy.random.default_rng(0).integers(len(words), size=(8, 128))
    x = words[tokens] + positions[:128]
    x = (x - x.mean(-1, keepdims=True)) / numpy.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return parameters, x * gain + shift


def with_gemmd(parameters: list[Array], x: Array) -> Array:
    client = gemm_client.Client()
    w1, b1, w2, b2 = map(client.put, parameters)  # Sent once.
    outputs = []
    for sequence in x:
        hidden = client.submit(sequence, w1, bias=b1, activation="gelu", keep=True)
        outputs.append(client.submit(hidden, w2, bias=b2))  # `hidden` stays on the GPU.
    return numpy.stack([output.result() for output in outputs])


def with_numpy(parameters: list[Array], x: Array) -> Array:
    w1, b1, w2, b2 = (parameter.astype("float64") for parameter in parameters)
    h = x @ w1 + b1
    h = 0.5 * h * (1 + numpy.tanh(numpy.sqrt(2 / numpy.pi) * (h + 0.044715 * h**3)))
    return numpy.asarray(h @ w2 + b2)


def main() -> None:
    given = sys.argv[1:]
    path = given[0] if given else hf_hub_download("openai-community/gpt2", "model.safetensors")
    parameters, x = load(path)
    found, expected = with_gemmd(parameters, x), with_numpy(parameters, x)
    error = numpy.abs(found - expected).max() / numpy.abs(expected).max()
    # float32 sums of k terms stray by about sqrt(k) roundoffs. TF32 would miss this a hundredfold.
    limit = numpy.sqrt(len(parameters[2])) * numpy.finfo("float32").eps
    if not error <= limit:
        sys.exit(f"the result differs from NumPy's by {error:.1e} of its largest element")
    print(f"{found.shape} {found.dtype} agrees with NumPy to {error:.1e} of its largest element")


if __name__ == "__main__":
    main()
