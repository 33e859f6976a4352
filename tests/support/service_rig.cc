#include "tests/support/service_rig.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tests/support/eventually.h"

namespace gemm::test {

void Await(Receipts receipts) {
  Expected<bool> settled;
  WhenAllSettled(receipts, [reply = settled.reply()](const std::optional<Error>& failure) {
    failure ? reply.fail(*failure) : reply.succeed(true);
  });
  receipts.clear();
  settled.Get();
}

ServiceRig::ServiceRig(const RigOptions& options, const DiskOptions& disk)
    : backend_{"test", "", OpenDevices(options)},
      frontend_(backend_, clock_,
                {.budgets = BudgetsOf(options),
                 .max_jobs = options.max_jobs,
                 .result_ttl = kTimeToLive,
                 .disk = disk,
                 .wall_clock = [this, start = clock_.Now()] {
                   return std::chrono::system_clock::now() + (clock_.Now() - start);
                 }}) {}

IncomingJob ServiceRig::Call(Source a, Source b, wire::JobMessage settings,
                             const std::string& caller) {
  const auto sources = std::make_shared<std::array<Source, 2>>();
  *sources = {std::move(a), std::move(b)};
  for (const Input input : {kA, kB}) {
    if (const auto* data = std::get_if<Ints>(&sources->at(input))) {
      settings.inputs[input] = {.view = data->view().spec(), .data = data->view().bytes()};
    } else {
      settings.inputs[input] = {.matrix_id = std::get<std::string>(sources->at(input))};
    }
  }
  return {.owner = {caller, ""}, .job = std::move(settings), .storage = sources};
}

std::string ServiceRig::Submit(Source a, Source b, wire::JobMessage settings,
                               const std::string& caller) {
  return frontend_.Submit(Call(std::move(a), std::move(b), std::move(settings), caller)).id;
}

std::string ServiceRig::SubmitDurably(Source a, Source b, wire::JobMessage settings,
                                      const std::string& request_id) {
  IncomingJob call = Call(std::move(a), std::move(b), std::move(settings));
  call.submission = {.request_id = request_id, .durable = true};
  Receipts receipts;
  std::string id = frontend_.Submit(std::move(call), &receipts).id;
  Await(std::move(receipts));
  return id;
}

std::string ServiceRig::Create(const Ints& like, const std::string& name, const Owner& owner) {
  Expected<std::vector<std::string>> ids;
  frontend_.CreateMatrices(owner, {{.view = like.view().spec(), .name = name}}, {}, {},
                           ids.reply());
  return ids.Get().at(0);
}

std::string ServiceRig::Put(const Ints& matrix, const Owner& owner) {
  std::string id = Create(matrix, "", owner);
  frontend_.Write(owner.caller, id, 0, matrix.view().bytes());
  return id;
}

std::string ServiceRig::PutAs(const std::string& name, const Ints& matrix,
                              const std::string& caller) {
  std::string id = Create(matrix, name, {caller, ""});
  Receipts receipts;
  const std::optional<Error> failure = FailureOf([&] {
    frontend_.Write(caller, id, 0, matrix.view().bytes(), &receipts);
    Await(std::move(receipts));
  });
  frontend_.Delete(caller, id);
  if (failure) throw Error(*failure);
  return id;
}

bool ServiceRig::Delete(const std::string& reference, const std::string& caller) {
  Receipts receipts;
  const bool deleted = frontend_.Delete(caller, reference, &receipts);
  Await(std::move(receipts));
  return deleted;
}

JobStatus ServiceRig::Wait(const std::string& id, const std::string& caller) {
  Expected<WaitResult> ended;
  frontend_.WaitJob({caller, ""}, id, std::nullopt, false, {}, ended.reply());
  return ended.Get().status;
}

JobStatus ServiceRig::Cancel(const std::string& id, const std::string& caller) {
  Expected<WaitResult> ended;
  frontend_.CancelJob(caller, id, ended.reply());
  return ended.Get().status;
}

Ints ServiceRig::Read(const std::string& reference, const std::string& caller) {
  const ViewSpec spec = frontend_.GetMatrix({caller, ""}, reference).info.spec;
  Expected<BufferPtr> read;
  frontend_.Read({caller, ""}, reference, {}, read.reply());
  const BufferPtr buffer = read.Get();
  return Ints::Of(View({buffer->data(), static_cast<size_t>(buffer->size())}, spec));
}

MatrixInfo ServiceRig::Info(const std::string& reference) {
  return frontend_.GetMatrix({kCaller, ""}, reference).info;
}

Ints ServiceRig::Collect(const std::string& id, const std::string& caller) {
  Ints result = Read(id, caller);
  frontend_.Delete(caller, id);
  return result;
}

bool ServiceRig::Empties() {
  return Eventually([this] {
    const ServerInfo info = frontend_.Info();
    const auto unused = [](const DeviceInfo& device) { return device.memory.used_bytes == 0; };
    return info.jobs == 0 && info.host_memory.used_bytes == 0 &&
           std::ranges::all_of(info.devices, unused);
  });
}

}  // namespace gemm::test
