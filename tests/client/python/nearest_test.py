import json
import runpy
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemm_client
from daemons import BIN, ROOT, run

METRICS = ("dot", "cosine", "l2")


def normal(*shape, seed=0, dtype="float32"):
    return numpy.random.default_rng(seed).standard_normal(shape).astype(dtype)


def exact_scores(queries, corpus, metric):
    a, b = numpy.asarray(queries, "float64"), numpy.asarray(corpus, "float64")
    if metric == "l2":
        return numpy.stack([((b - query) ** 2).sum(1) for query in a])
    if metric == "cosine":
        a, b = (x / numpy.linalg.norm(x, axis=1, keepdims=True) for x in (a, b))
    return numpy.stack([(b * query).sum(1) for query in a])


def check(found, queries, corpus, metric):
    exact = exact_scores(queries, corpus, metric).astype(found.scores.dtype)
    order = numpy.argsort(exact if metric == "l2" else -exact, axis=1, kind="stable")
    assert_array_equal(found.indices, order[:, : found.indices.shape[1]])
    rtol = 1e-12 if found.scores.dtype == "float64" else 2e-7
    assert_allclose(found.scores, numpy.take_along_axis(exact, found.indices, 1), rtol=rtol)


@pytest.fixture(scope="module", params=["random", "sentences"])
def vectors(request):
    """Queries and a corpus. The sentences are the lines of the manual."""
    if request.param == "random":
        return normal(50, 96, seed=1), normal(30_000, 96)
    pytest.importorskip("onnxruntime")
    text = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    lines = list(dict.fromkeys(line for line in text.splitlines() if len(line) > 60))[:840]
    rows = runpy.run_path(ROOT / "examples/python/semantic_search.py")["Embedder"]()(lines)
    return rows[:40], rows[40:]


def check_peer(found, scores, indices, vectors, metric):
    """A peer that sums in f32 may swap rows whose scores are within its error."""
    exact = exact_scores(*vectors, metric)
    error = 1e-5 * abs(exact).max()
    assert_allclose(found.scores, scores, rtol=0, atol=error)
    assert_allclose(found.scores, numpy.take_along_axis(exact, indices, 1), rtol=0, atol=error)
    assert (found.indices == indices).mean() > 0.99
    check(found, *vectors, metric)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_it_agrees_with_scikit_learn(client, vectors, metric):
    from sklearn.neighbors import NearestNeighbors

    queries, corpus = vectors
    peer = NearestNeighbors(algorithm="brute", metric=metric).fit(corpus)
    distances, indices = peer.kneighbors(queries, 20)
    scores = distances**2 if metric == "l2" else 1 - distances
    check_peer(client.nearest(queries, corpus, 20, metric), scores, indices, vectors, metric)


@pytest.mark.parametrize("metric", ["dot", "l2"])
def test_it_agrees_with_faiss(client, vectors, metric):
    faiss = pytest.importorskip("faiss")
    queries, corpus = vectors
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(corpus.shape[1])
    index.add(corpus)
    found = client.nearest(queries, client.put(corpus), k=20, metric=metric)
    check_peer(found, *index.search(queries, 20), vectors, metric)


@pytest.mark.parametrize(
    ("dtype", "sums"),
    [
        *((x, "float32") for x in ("float32", "float16", ml_dtypes.bfloat16)),
        *((x, "float32") for x in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)),
        *((x, "int32") for x in ("bool", "int8", "uint8", "int16", "int32")),
        *((x, "int64") for x in ("uint32", "int64")),
        ("float64", "float64"),
    ],
)
def test_scores_have_the_sum_type(client, dtype, sums):
    queries, corpus = (abs(normal(n, 24, seed=n) * 9).round().astype(dtype) for n in (5, 700))
    for metric in ("dot", "l2"):
        found = client.nearest(client.put(queries), client.put(corpus), 7, metric)
        assert (found.scores.dtype, found.indices.dtype) == (sums, "int64")
        check(found, queries, corpus, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_scales_multiply_the_rows(client, metric):
    queries, corpus = normal(6, 32), (normal(900, 32, seed=1) * 30).astype("int8")
    of_queries, of_rows = normal(6, seed=2), abs(normal(900, seed=3)) / 30
    for scale_a, scale_b in ((of_queries, client.put(of_rows)), (-2, of_rows[:, None])):
        found = client.nearest(queries, corpus, 5, metric, scale_a=scale_a, scale_b=scale_b)
        scaled = queries * numpy.reshape(scale_a, (-1, 1)).astype("float64")
        check(found, scaled, corpus * of_rows[:, None].astype("float64"), metric)


def test_the_results_have_the_leading_axes_of_the_queries(client):
    queries, corpus = normal(2, 3, 8), normal(50, 8, seed=1)
    expected = client.nearest(queries.reshape(6, 8), corpus, 4).indices
    assert_array_equal(client.nearest(queries, corpus, 4).indices, expected.reshape(2, 3, 4))
    assert_array_equal(client.nearest(queries[0, 0], corpus, 4).indices, expected[0])
    assert client.nearest(queries[0, :0], client.put(corpus), 4).scores.shape == (0, 4)
    product = client.submit(corpus, numpy.eye(8, dtype="float32"), keep=True)
    assert_array_equal(client.nearest(queries[0], product, 4).indices, expected[:3])


@pytest.mark.parametrize("address", [None, "127.0.0.1:0"])
def test_a_corpus_may_be_larger_than_the_device(start, address):
    client = start("--device-memory", "2MiB", address=address).client()
    queries, corpus = normal(70, 64, dtype="float16"), normal(60_001, 64, seed=1, dtype="float16")
    for given in (corpus, client.put(corpus), client.put(corpus.T.copy()).T):
        check(client.nearest(queries, given, 600, "l2"), queries, corpus, "l2")


def test_callers_at_once_each_get_their_own_rows(daemon):
    corpus = normal(40_000, 128)
    daemon.client().put(corpus, name="together")

    def search(seed):
        client, queries = daemon.client(), normal(1 + seed % 3, 128, seed=seed + 1)
        stored = client.matrix("together")
        found = [client.nearest(queries, stored, 1 + seed) for _ in range(8)]
        check(found[0], queries, corpus, "dot")
        assert all(numpy.array_equal(one, found[0]) for one in found)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(search, range(12)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 6}, "k is 6, but the corpus has only 5 rows"),
        ({"k": 0}, "k is 0"),
        ({"metric": "euclidean"}, "must be one of"),
        ({"queries": normal(2, 4)}, "queries are 2x4 and the corpus is 5x3"),
        ({"corpus": normal(3)}, "one vector in each row"),
        ({"corpus": normal(5, 3, dtype="complex64")}, "must be real"),
        ({"scale_b": normal(3)}, r"scale_b has the shape \(3,\)"),
        ({"corpus": numpy.full((5, 3), 2**63, "uint64")}, "beyond int64"),
    ],
)
def test_a_mistake_is_named(client, change, message):
    with pytest.raises(ValueError, match=message):
        client.nearest(**{"queries": normal(2, 3), "corpus": normal(5, 3), "k": 1} | change)


def test_an_integer_distance_that_overflows_is_an_error(client):
    rows = numpy.array([[0], [70_000]], "int32")
    with pytest.raises(gemm_client.NumericalError, match="does not fit in i32"):
        client.nearest(rows, rows, 2, "l2")
    assert client.nearest(rows, rows, 2, "l2", scale_a=1).scores[0, 1] == 70_000**2


def test_columns_with_labels_must_line_up(client):
    pandas = pytest.importorskip("pandas")
    corpus = pandas.DataFrame([[1.0, 0], [0, 1]], columns=["a", "b"])
    assert client.nearest(corpus, client.put(corpus), 1).indices.tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="do not line up"):
        client.nearest(corpus[["b", "a"]], client.put(corpus)[[1, 0]], 1)


def test_the_command_line(daemon, tmp_path):
    small = ["nearest", "[16384]", "[16387; 16385; 16384]", "--dtype", "f32", "--metric", "l2"]
    assert daemon.cli(*small, "-k", "3") == "2,1,0\n"
    record = json.loads(daemon.cli(*small, "-k", "2", "--json"))
    assert (record["values"], record["scores"]) == ([[2, 1]], [[0, 1]])

    queries, corpus = normal(4, 8), normal(99, 8, seed=1)
    files = {name: tmp_path / f"{name}.npy" for name in ("queries", "corpus", "indices", "scores")}
    numpy.save(files["queries"], queries)
    numpy.save(files["corpus"], corpus)
    daemon.cli("put", files["corpus"], "@searched")
    search = ["nearest", files["queries"], "@searched", "--metric", "cosine"]
    daemon.cli(*search, "-k", "5", "-o", files["indices"], "--scores", files["scores"])
    found = gemm_client.Neighbours(numpy.load(files["scores"]), numpy.load(files["indices"]))
    check(found, queries, corpus, "cosine")

    command = [BIN / "gemm-client", "--server", daemon.address, *search]
    assert "k is 100, but the corpus has only 99" in run([*command, "-k", "100"], status=2).stderr
    same = ["-k", "1", "-o", files["scores"], "--scores", files["scores"]]
    assert "the same place" in run([*command, *same], status=2).stderr
