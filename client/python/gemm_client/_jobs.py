"""Futures for new jobs, and for those that another process has submitted."""

from functools import partial
from typing import Any

import numpy

from . import _copies, _job_ids, _native, _stored, _types
from ._connection import Connection
from ._errors import not_found, warn
from ._future import Future, HandOut
from ._handle import Handle
from ._product import Product, unpack
from ._stored import StoredMatrix


def submit(
    connection: Connection, product: Product, keep: bool, durable: bool, request_id: str
) -> Future[Any]:
    job = product.submit(connection, durable, request_id)
    result = _stored.result_of(Handle(connection, job.result(), product.request.name), product)
    suffix = _job_ids.suffix_of(product)
    hand_out = partial(_hand_out, connection, suffix)
    return _future(job, result, keep, hand_out, stays=durable or bool(request_id))


def attach(connection: Connection, text: str, keep: bool) -> Future[Any]:
    job_id, dtype, layout = _job_ids.parse(text)
    job = connection.call(_native.Client.find_job, job_id)
    status = job.status()
    if status["state"] == "succeeded" and not status["has_result"]:
        raise not_found(f"the result of the job {job_id!r} has been deleted, or has expired")
    handle = Handle(connection, job.result(), status["name"])
    carrier = _types.TYPES[handle.form.type]
    dtype = carrier if dtype is None else dtype
    result = StoredMatrix(handle, layout or handle.form.layout, dtype, dtype == carrier, ())
    return _future(job, result, keep, lambda _source: (job, text), stays=True)


def _future(
    job: _native.Job, result: StoredMatrix, keep: bool, hand_out: HandOut, stays: bool
) -> Future[Any]:
    to_array = partial(unpack, layout=result._layout, carrier=result._carrier, dtype=result.dtype)
    return Future(job, result, None if keep and result.shape else to_array, hand_out, stays)


def _hand_out(connection: Connection, suffix: str, source: Any) -> tuple[_native.Job, str]:
    """Makes a job outlast this process, and gives its id.

    The source is the job; or its result, if the daemon has freed that after it was fetched. That
    goes back as a new job's, so that reading the id does not race with the end of the product.
    """
    if connection.has_private_daemon:
        warn(
            "this job is on a private daemon, which ends with this program; for a job that "
            "another process can collect, start a daemon first with 'gemmd &'"
        )
    if not isinstance(source, _native.Job):
        product = _copies.identity(numpy.asarray(source), source.dtype)
        source, suffix = product.submit(connection), _job_ids.suffix_of(product)
    return source, source.id() + suffix
