"""Clients and named matrices in other processes."""

import multiprocessing
import operator
import pickle

import ml_dtypes
import numpy
import pytest
from numpy.testing import assert_array_equal

import gemm_client
from daemons import BACKEND, python, run

VALUES = numpy.arange(30.0).reshape(5, 6)
TOKEN = "0123456789abcdef0123456789abcdef"


def copy_of(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("dtype", ["f8", "c8", "bool", "u1", "u8", ml_dtypes.bfloat16])
def test_views_keep_their_values_and_type(client, dtype):
    array = (VALUES * (1 + 1j) if dtype == "c8" else VALUES).astype(dtype)
    w = client.put(array, "pickled")
    for view in (lambda x: x, lambda x: x.T, lambda x: x[::-2, 1:4], lambda x: x.reshape(3, 10)[1]):
        assert_array_equal(copy_of(view(w)).fetch(), view(array), strict=True)
    assert_array_equal(copy_of(w.conj()).fetch(), array.conj() if dtype == "c8" else array)
    assert (copy_of(w).name, copy_of(w.T).name) == ("pickled", None)


def test_a_pickle_is_small_however_the_matrix_got_its_name(daemon, client):
    big = numpy.ones((500, 500))
    for named in (
        lambda: client.put(big, "big"),
        lambda: client.matrix("big"),
        lambda: client.matmul(big, big / 500, keep="big"),
        lambda: client.submit(big, big / 500, keep="big").result(),
        lambda: client.put(client.put(big), "big"),
        lambda: client.append("big", big[:0]),
    ):
        data = pickle.dumps(named())
        assert len(data) < 2000
        assert_array_equal(
            numpy.vstack([pickle.loads(data), client.put(big)])[499].fetch().round(), 1
        )


@pytest.mark.parametrize("flags", [(), ("--data-dir", "none")])
def test_a_pickle_never_gives_another_version(start, flags):
    client = start(*flags).client()
    first = client.put(VALUES, "w")
    data = pickle.dumps(first.T)
    assert data == pickle.dumps(first.T)
    used, unused = pickle.loads(data), pickle.loads(data)
    assert_array_equal(used, VALUES.T)
    client.put(VALUES + 1, "w")
    assert_array_equal(used, VALUES.T)
    for stale in (unused, copy_of(first)):
        with pytest.raises(gemm_client.NotFoundError, match="no longer means"):
            stale.fetch()
    client.delete("w")
    loaded = pickle.loads(data)
    assert loaded.shape == (6, 5)
    with pytest.raises(gemm_client.NotFoundError, match="no matrix named"):
        loaded @ VALUES


def test_a_pickle_outlasts_the_daemon(start):
    daemon = start()
    data = pickle.dumps(daemon.client().put(VALUES, "w"))
    daemon.kill()
    loaded = pickle.loads(data)
    start(address=daemon.address)
    assert_array_equal(loaded, VALUES)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_pools_workers_take_it_and_report_a_stale_one(client, method):
    w = client.put(VALUES, "pooled")
    with multiprocessing.get_context(method).Pool(2) as pool:
        tasks = [(w.T, VALUES * i) for i in range(4)]
        found = pool.starmap_async(client.matmul, tasks).get(120)
        assert_array_equal(found, [VALUES.T @ VALUES * i for i in range(4)])
        assert_array_equal(pool.apply_async(operator.getitem, (w, 1)).get(120), VALUES[1])
        client.put(VALUES, "pooled")
        with pytest.raises(KeyError, match="no longer means"):
            pool.apply_async(numpy.asarray, (w,)).get(120)


@pytest.mark.parametrize("env", [{}, {"GEMMD_DATA_DIR": "none"}])
def test_joblibs_workers_share_the_private_daemon(default_address, env):
    pytest.importorskip("joblib")
    source = """
        import joblib, numpy, gemm_client
        client = gemm_client.Client()
        w = client.put(numpy.arange(6.0).reshape(2, 3), "w")
        def work(i):
            return (w.T @ [i, 1]).fetch().tolist(), client.info().address
        found, addresses = zip(*joblib.Parallel(2)(joblib.delayed(work)(i) for i in range(3)))
        print(found, set(addresses) == {client.info().address})
    """
    shown = run(python(source), env | {"GEMMD_BACKEND": BACKEND}).stdout
    assert shown == "([3.0, 4.0, 5.0], [3.0, 5.0, 7.0], [3.0, 6.0, 9.0]) True\n"


@pytest.mark.parametrize("ending", ["", "psutil.Process().children()[0].kill(); os._exit(0)"])
def test_a_later_script_loads_what_a_private_daemon_stored(default_address, tmp_path, ending):
    source = f"""
        import os, pathlib, pickle, psutil, gemm_client
        w = gemm_client.Client().put([[1.0, 2.0]], "w")
        pathlib.Path("w.pickle").write_bytes(pickle.dumps(w.T))
        {ending}
    """
    env = {"GEMMD_BACKEND": BACKEND, "TMPDIR": str(tmp_path)}
    run(python(source), env, cwd=tmp_path)
    load = "import pickle; print(pickle.load(open('w.pickle', 'rb')).fetch().tolist())"
    assert run(python(load), env, cwd=tmp_path).stdout == "[[1.0], [2.0]]\n"


def test_a_token_never_goes_into_a_pickle(start, tmp_path, monkeypatch):
    (tmp_path / "tokens").write_text(f"alice {TOKEN}\n")
    (tmp_path / "token").write_text(TOKEN)
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    daemon = start("--tokens", tmp_path / "tokens", address="127.0.0.1:0")
    client = daemon.client(token=TOKEN)
    for value in (client, client.put(VALUES, "w")):
        with pytest.raises(TypeError, match="token_file="):
            pickle.dumps(value)
    monkeypatch.chdir(tmp_path)
    w = daemon.client(token_file="token").matrix("w")
    monkeypatch.chdir("/")
    assert TOKEN.encode() not in pickle.dumps(w)
    assert_array_equal(copy_of(w), VALUES)


def test_closing_one_copy_of_a_client_leaves_the_others(client):
    first, second = copy_of(client), copy_of(client)
    assert first.matmul([2], [3]) == 6
    first.close()
    assert second.matmul([2], [3]) == client.matmul([2], [3]) == 6
