"""Finds the lines of a text file that are closest in meaning to some questions.

    pip install huggingface_hub onnxruntime 'tokenizers>=1'
    python semantic_search.py FILE "a question" ["another"]...

It downloads the sentence model all-MiniLM-L6-v2 (90 MB) into Hugging Face's cache.
"""

import sys
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import gemm_client

MODEL = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        self._model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def __call__(self, texts: list[str]) -> NDArray[Any]:
        """One row for each text: the mean of the vectors of its first 128 tokens."""
        rows = []
        for text in texts:
            ids = numpy.array([self._tokenizer.encode(text).ids], "int64")
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            rows.append(self._model.run(None, inputs)[0][0].mean(axis=0))
        return numpy.array(rows)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    file, *questions = sys.argv[1:]
    text = Path(file).read_text(encoding="utf-8-sig")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    embed = Embedder()

    client = gemm_client.Client()
    corpus = client.put(embed(lines).astype("float16"))  # Sent once, for any number of searches.
    queries = embed(questions).astype("float16")
    scores, indices = client.nearest(queries, corpus, k=min(3, len(lines)), metric="cosine")

    for question, its_scores, its_indices in zip(questions, scores, indices, strict=True):
        print(question)
        for score, index in zip(its_scores, its_indices, strict=True):
            print(f"  {score:.2f}  {lines[index]}")


if __name__ == "__main__":
    main()
