// What the daemon reports, as the dicts that gemm_client._info reads. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "gemm/client.h"

namespace gemm::python {

/// The fields of a `_layout.Form`.
nanobind::tuple FormOf(const ViewSpec& spec, const ArrayShape& array_shape);

nanobind::dict FieldsOf(const ServerInfo& info);
nanobind::dict FieldsOf(const MatrixInfo& info);
nanobind::dict FieldsOf(const JobStatus& status);

}  // namespace gemm::python
