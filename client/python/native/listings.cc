#include "client/python/native/listings.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "client/python/native/convert.h"
#include "common/matrix/labels.h"

namespace gemm::python {
namespace {

template <class Budget>
nb::tuple UsageOf(const Budget& budget) {
  return nb::make_tuple(budget.used_bytes, budget.limit_bytes);
}

double Seconds(std::chrono::duration<double> time) { return time.count(); }

}  // namespace

nb::tuple FormOf(const ViewSpec& spec, const ArrayShape& array_shape) {
  return nb::make_tuple(Name(spec.type), spec.batch, spec.rows, spec.cols,
                        spec.layout == Layout::kRowMajor, array_shape);
}

nb::dict FieldsOf(const ServerInfo& info) {
  nb::list devices;
  nb::list device_memory;
  for (const DeviceInfo& device : info.devices) {
    devices.append(device.name);
    device_memory.append(UsageOf(device.memory));
  }
  nb::dict fields;
  fields["address"] = info.address;
  fields["version"] = info.version;
  fields["backend"] = info.backend;
  fields["backend_note"] = info.backend_note;
  fields["devices"] = nb::tuple(devices);
  fields["device_memory"] = device_memory;
  fields["host_memory"] = UsageOf(info.host_memory);
  fields["shared_memory"] = UsageOf(info.shared_memory);
  fields["disk"] = info.disk.enabled ? nb::object(UsageOf(info.disk)) : nb::none();
  fields["disk_failure"] = info.disk.failure;
  fields["jobs"] = info.jobs;
  fields["max_jobs"] = info.max_jobs;
  fields["caller"] = info.caller;
  return fields;
}

nb::dict FieldsOf(const MatrixInfo& info) {
  nb::dict fields;
  fields["name"] = info.name;
  fields["form"] = FormOf(info.spec, info.array_shape);
  fields["nbytes"] = info.bytes;
  fields["ready"] = info.ready;
  fields["shared"] = info.shared;
  fields["on_disk"] = info.on_disk;
  fields["devices"] = nb::tuple(nb::cast(info.devices));
  return fields;
}

nb::dict FieldsOf(const JobStatus& status) {
  nb::dict fields;
  fields["id"] = status.id;
  fields["state"] = Name(status.state);
  fields["priority"] = Name(status.priority);
  fields["form"] = FormOf(status.result, status.array_shape);
  fields["name"] = status.name;
  fields["error"] = status.error ? ExceptionOf(*status.error) : nb::none();
  fields["has_result"] = status.has_result;
  fields["submitted"] = Seconds(status.submitted.time_since_epoch());
  fields["queued_seconds"] = Seconds(status.timings.queued);
  fields["computing_seconds"] = Seconds(status.timings.computing);
  return fields;
}

}  // namespace gemm::python
