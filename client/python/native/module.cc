// gemm_client._native: the C++ client, call for call. _native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/python/native/completions.h"
#include "client/python/native/convert.h"
#include "client/python/native/listings.h"
#include "common/base/all_pages.h"
#include "common/matrix/type_rules.h"
#include "common/ops/routine.h"

namespace gemm::python {
namespace {

using PyClient = Held<Client>;
using PyStored = Held<StoredMatrix>;
using PyJob = Held<Job>;

struct PyCompletions {
  std::shared_ptr<Completions> queue = std::make_shared<Completions>();
};

void MakeClient(PyClient* self, const std::string& server, const std::string& private_daemon,
                int64_t retry_for_ns, int connections, const std::string& tls_ca,
                const std::string& tls_cert, const std::string& tls_key, const std::string& token,
                const std::string& token_file) {
  new (self) PyClient(Client({server, private_daemon, std::chrono::nanoseconds(retry_for_ns),
                              connections, tls_ca, tls_cert, tls_key, token, token_file}));
}

// With a live connection, it asks the daemon nothing.
std::optional<std::string> PrivateAddress(const PyClient& client) {
  return Blocking([&] { return client->PrivateAddress(); });
}

nb::dict Info(const PyClient& client) {
  nb::dict fields = FieldsOf(Blocking([&] { return client->Info(); }));
  fields["private"] = PrivateAddress(client).has_value();
  return fields;
}

template <class Item, Page<Item> (Client::*kList)(const PageRequest&) const>
nb::list ListAll(const PyClient& client, const std::string& owner) {
  nb::list all;
  for (const Item& item : Blocking([&] { return AllPages(*client, {.owner = owner}, kList); })) {
    all.append(FieldsOf(item));
  }
  return all;
}

PyJob Submit(const PyClient& client, nb::handle given, bool durable,
             const std::string& request_id) {
  Request request(given);
  request.options.durable = durable;
  request.options.request_id = request_id;
  return PyJob(Blocking([&] { return client->Submit(request.a, request.b, request.options); }));
}

std::vector<Operand> OperandsOf(const nb::list& places) {
  std::vector<Operand> operands;
  for (const nb::handle place : places) operands.push_back(OperandOf(place));
  return operands;
}

nb::tuple Nearest(const PyClient& client, nb::handle queries, nb::handle corpus, int64_t k,
                  int metric, const nb::tuple& scales, int priority,
                  std::optional<int64_t> timeout_ns) {
  const Operand a = OperandOf(queries);
  const Operand b = OperandOf(corpus);
  NearestOptions options{.metric = static_cast<Metric>(metric),
                         .scale_a = ScaleOf(scales[0]),
                         .scale_b = ScaleOf(scales[1]),
                         .priority = static_cast<Priority>(priority)};
  if (timeout_ns) options.timeout = std::chrono::nanoseconds(*timeout_ns);
  auto [scores, indices] = Blocking([&] { return client->Nearest(a, b, k, options); });
  const std::string type(Name(scores.type()));
  return nb::make_tuple(type, BytesOf(std::move(scores)), BytesOf(std::move(indices)));
}

PyStored TakeRows(const PyClient& client, nb::handle place,
                  const nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>& indices) {
  const Operand matrix = OperandOf(place);
  return PyStored(
      Blocking([&] { return client->TakeRows(matrix, {indices.data(), indices.size()}); }));
}

nb::list Compute(const PyClient& client, const std::string& name, const nb::list& places,
                 const std::vector<int>& outputs, const nb::dict& settings) {
  auto routine = Routine::kSolve;
  while (Name(routine) != name) routine = static_cast<Routine>(static_cast<int>(routine) + 1);
  const std::vector<Operand> inputs = OperandsOf(places);
  const RoutineOptions options{
      .outputs = outputs,
      .triangle = nb::cast<bool>(settings["upper"]) ? Triangle::kUpper : Triangle::kLower,
      .full = nb::cast<bool>(settings["full"]),
      .rcond = nb::cast<std::optional<double>>(settings["rcond"])};
  nb::list kept;
  for (const StoredMatrix& one :
       Blocking([&] { return client->ComputeAndKeep(routine, inputs, options); })) {
    kept.append(PyStored(one));
  }
  return kept;
}

void BindClient(const nb::module_& module) {
  nb::class_<PyClient>(module, "Client")
      .def("__init__", MakeClient)
      .def("info", Info)
      .def("private_address", PrivateAddress)
      .def("list_matrices", ListAll<MatrixInfo, &Client::ListMatrices>)
      .def("list_jobs", ListAll<JobStatus, &Client::ListJobs>)
      .def("submit", Submit)
      .def("find_job",
           [](const PyClient& client, const std::string& id) {
             return PyJob(Blocking([&] { return client->FindJob(id); }));
           })
      .def("compute", Compute)
      .def("nearest", Nearest)
      .def("take_rows", TakeRows)
      .def(
          "concatenate",
          [](const PyClient& client, const nb::list& places, const std::string& name,
             const ArrayShape& shape) {
            const std::vector<Operand> parts = OperandsOf(places);
            return PyStored(Blocking([&] { return client->Concatenate(parts, {name, shape}); }));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("append",
           [](const PyClient& client, const std::string& name, nb::handle place) {
             const Operand rows = OperandOf(place);
             return PyStored(Blocking([&] { return client->Append(name, rows); }));
           })
      .def("multiply",
           [](const PyClient& client, nb::handle given) {
             const Request r(given);
             return BytesOf(Blocking([&] { return client->Multiply(r.a, r.b, r.options); }));
           })
      .def("multiply_into",
           [](const PyClient& client, nb::handle given, nb::handle place) {
             const Request r(given);
             const MutableView out = ViewOf(place);
             Interruptibly([&] { client->MultiplyInto(out, r.a, r.b, r.options); });
           })
      .def(
          "multiply_and_keep",
          [](const PyClient& client, nb::handle given) {
            const Request r(given);
            return PyStored(Blocking([&] { return client->MultiplyAndKeep(r.a, r.b, r.options); }));
          })
      .def("put",
           [](const PyClient& client, nb::handle place, const std::string& name,
              const std::vector<int64_t>& shape, bool shared) {
             const View view = ViewOf(place);
             return PyStored(Blocking([&] { return client->Put(view, {name, shape, shared}); }));
           })
      .def("find",
           [](const PyClient& client, const std::string& name) {
             return PyStored(Blocking([&] { return client->Find(name); }));
           })
      .def("get",
           [](const PyClient& client, nb::handle place) {
             const StoredMatrix stored = StoredOf(place);
             return BytesOf(Blocking([&] { return client->Get(stored); }));
           })
      .def("delete",
           [](const PyClient& client, const std::string& name) {
             return Blocking([&] { return client->Delete(name); });
           })
      .def("allocate", [](const PyClient& client, nb::handle given) {
        const ViewSpec spec = SpecOf(given);
        return BytesOf(Blocking([&] { return client->Allocate(spec); }));
      });
}

nb::tuple NextEnded(const PyCompletions& self) {
  Completions::Ended ended;
  WithoutGil([&] { ended = self.queue->Next(); });
  return nb::make_tuple(ended.token, ended.cancelled,
                        ended.error ? ExceptionOf(*ended.error) : nb::none(),
                        ended.result ? BytesOf(std::move(*ended.result)) : nb::none());
}

void BindHandles(const nb::module_& module) {
  nb::class_<PyStored>(module, "Stored")
      .def("describe",
           [](const PyStored& stored) { return FormOf(stored->spec(), stored->array_shape()); })
      .def("version",
           [](const PyStored& stored) { return Blocking([&] { return stored->Version(); }); });
  nb::class_<PyJob>(module, "Job")
      .def("id", [](const PyJob& job) { return Blocking([&] { return job->id(); }); })
      .def("status",
           [](const PyJob& job) { return FieldsOf(Blocking([&] { return job->Status(); })); })
      .def("result", [](const PyJob& job) { return PyStored(job->result()); })
      .def("delete_result",
           [](const PyJob& job) { return Blocking([&] { return job->DeleteResult(); }); })
      .def("cancel", [](const PyJob& job) {
        return Blocking([&] { return job->Cancel(); }).state == JobState::kCancelled;
      });
  nb::class_<Interrupter>(module, "Interrupter")
      .def(nb::init<>())
      .def("run", &Interrupter::Run)
      .def("interrupt", &Interrupter::Interrupt);
  nb::class_<PyCompletions>(module, "Completions")
      .def(nb::init<>())
      .def("next", NextEnded)
      .def("watch", [](const PyCompletions& self, const PyJob& job, int64_t token, bool fetch) {
        WithoutGil([&] { self.queue->Watch(*job, token, fetch); });
      });
}

void Translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception = ExceptionOf(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

std::string PromoteNamed(const std::string& a, const std::string& b) {
  return std::string(Name(Promote(ParseElementType(a), ParseElementType(b))));
}

}  // namespace
}  // namespace gemm::python

// NOLINTNEXTLINE: the macro's own code.
NB_MODULE(_native, module) {
  using namespace gemm::python;
  nb::set_leak_warnings(false);  // A daemon thread holds objects when the interpreter exits.
  nb::register_exception_translator(Translate);
  module.attr("version") = GEMM_VERSION;
  module.def("promote", PromoteNamed);
  module.def("from_dlpack", FromDlpack);
  module.def("to_dlpack", ToDlpack);
  BindHandles(module);
  BindClient(module);
}
