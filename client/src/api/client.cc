#include "gemm/client.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <utility>

#include "client/src/call/job_call.h"
#include "client/src/call/routing.h"
#include "common/matrix/labels.h"

namespace gemm {
namespace {

using SessionPtr = Fleet::SessionPtr;

// The servers' lists, one after another. With several, a token is "INDEX/" and that server's own.
template <class Item>
Page<Item> List(Fleet& fleet, PageRequest request, Page<Item> (Link::*list)(const PageRequest&)) {
  if (request.size < 0) Refuse("the page size is ", request.size, ", but must not be negative");
  const std::vector<SessionPtr> sessions = fleet.All();
  const auto ask = [&](Link& link) { return (link.*list)(request); };
  if (sessions.size() == 1) return CallOn(sessions.front(), ask);

  size_t index = 0;
  if (!request.token.empty()) {
    const std::vector<std::string_view> parts = Split(request.token, '/');
    index = About("the page token", [&] { return ParseInteger(parts.front()); });
    if (parts.size() != 2 || index >= sessions.size()) Refuse("the page token is not of this list");
    request.token = std::string(parts.back());
  }
  for (;; request.token.clear()) {
    Page<Item> page = CallOn(sessions[index], ask);
    if (page.next_token.empty() && ++index == sessions.size()) return page;
    page.next_token = Cat(index, "/", page.next_token);
    if (!page.items.empty()) return page;
  }
}

}  // namespace

Client::Client(const ClientOptions& options) : fleet_(std::make_shared<Fleet>(options)) {}

Matrix Client::Multiply(const Operand& a, const Operand& b, const MultiplyOptions& options) const {
  return std::move(JobCall(a, b, options).Fetch(*fleet_).front());
}

void Client::MultiplyInto(const MutableView& out, const Operand& a, const Operand& b,
                          const MultiplyOptions& options) const {
  JobCall(a, b, options, {&out, 1}).FetchInto(*fleet_, {&out, 1});
}

StoredMatrix Client::MultiplyAndKeep(const Operand& a, const Operand& b,
                                     const MultiplyOptions& options) const {
  return JobCall(a, b, options).Keep(*fleet_).front();
}

Job Client::Submit(const Operand& a, const Operand& b, const MultiplyOptions& options) const {
  return JobCall(a, b, options).Submit(*fleet_);
}

std::vector<Matrix> Client::Compute(Routine routine, const std::vector<Operand>& inputs,
                                    const RoutineOptions& options) const {
  return JobCall(routine, inputs, options).Fetch(*fleet_);
}

void Client::ComputeInto(const std::vector<MutableView>& out, Routine routine,
                         const std::vector<Operand>& inputs, const RoutineOptions& options) const {
  if (out.empty()) Refuse(Name(routine), ": there is no view for an output");
  JobCall(routine, inputs, options, out).FetchInto(*fleet_, out);
}

std::vector<StoredMatrix> Client::ComputeAndKeep(Routine routine,
                                                 const std::vector<Operand>& inputs,
                                                 const RoutineOptions& options) const {
  return JobCall(routine, inputs, options).Keep(*fleet_);
}

Neighbours Client::Nearest(const Operand& queries, const Operand& corpus, int64_t k,
                           const NearestOptions& options) const {
  std::vector<Matrix> found = JobCall(queries, corpus, k, options).Fetch(*fleet_);
  return {std::move(found.front()), std::move(found.back())};
}

Matrix Client::Allocate(const ViewSpec& spec) const {
  CheckView("the matrix", PackedSpec(spec));
  const int64_t bytes = PackedBytes("the matrix", spec);
  Retry retry(*fleet_, nullptr, Fleet::Preference::kSameAsBefore);
  const std::shared_ptr<Allocation> allocation = retry.Run([&](const auto& link) {
    return bytes > 0 ? retry.session()->Allocate(link, bytes) : nullptr;
  });
  return allocation ? StoredAccess::Adopt(spec, allocation) : Matrix(spec);
}

Job Client::FindJob(std::string_view id) const {
  wire::HeldJob held;
  SessionPtr holder = AskInTurn(*fleet_, [&](Link& link) { held = link.HoldJob(std::string(id)); });
  return StoredAccess::MakeJob(std::move(holder), held);
}

JobStatus Client::StatusOfJob(std::string_view id) const {
  JobStatus status;
  AskInTurn(*fleet_, [&](Link& link) { status = link.GetJob(std::string(id)); });
  return status;
}

Page<JobStatus> Client::ListJobs(const PageRequest& page) const {
  return List(*fleet_, page, &Link::ListJobs);
}

StoredMatrix Client::Put(const View& view, const PutOptions& options) const {
  CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  const bool named = !options.name.empty();
  if (named) CheckName(options.name);
  if (options.shared && !named) Refuse("a matrix that is shared needs a name");
  const wire::NewMatrix matrix{.view = PackedSpec(view.spec()),
                               .name = options.name,
                               .array_shape = options.array_shape,
                               .shared = options.shared};
  CheckArrayShape(matrix.array_shape, matrix.view);
  Retry retry(*fleet_, named ? fleet_->HomeOf(options.name) : nullptr,
              Fleet::Preference::kSameAsBefore);
  std::optional<Upload> upload;
  const std::string id = retry.Run([&](const auto& link) {
    if (!upload || upload->session() != retry.session()) {
      upload.emplace(retry.session(), std::vector{matrix}, std::vector{view});
    }
    return upload->Continue(*link, retry,
                            [&](const auto& /*ids*/) { return upload->TakeIds().front(); });
  });
  StoredMatrix stored = StoredAccess::Own(retry.session(), id, matrix.view, matrix.array_shape);
  fleet_->DeleteElsewhere(options.name, *retry.session(), id);
  return stored;
}

StoredMatrix Client::Find(std::string_view name) const {
  const SessionPtr home = fleet_->HomeOf(QualifiedName::Parse(name).name);
  const wire::FoundMatrix found =
      CallOn(home, [&](Link& link) { return link.GetMatrix(Cat("@", name), true); });
  return StoredAccess::Own(home, found.matrix_id, found.info.spec, found.info.array_shape);
}

Matrix Client::Get(const StoredMatrix& matrix) const {
  const RemoteMatrix& remote = StoredAccess::Remote(matrix);
  CheckView("the matrix", matrix.spec(), StoredAccess::CheckedBytes("the matrix", matrix));
  return Fetch(HolderOf(*fleet_, remote), remote.id(), matrix.spec());
}

bool Client::Delete(std::string_view name) const {
  const SessionPtr home = fleet_->HomeOf(QualifiedName::Parse(name).name);
  const auto [at_home, boot_id] = CallOn(
      home, [&](Link& link) { return std::pair(link.Delete(Cat("@", name)), link.boot_id()); });
  return fleet_->DeleteElsewhere(name, *home, boot_id) || at_home;
}

bool Client::DeleteHandle(const std::string& id) const {
  if (id.starts_with('@')) Refuse(Quote(id), " is a name, and not a handle");
  return std::ranges::any_of(fleet_->All(), [&](const SessionPtr& session) {
    return CallOn(session, [&](Link& link) { return link.Delete(id); });
  });
}

Page<MatrixInfo> Client::ListMatrices(const PageRequest& page) const {
  return List(*fleet_, page, &Link::ListMatrices);
}

std::vector<CallerUsage> Client::ListCallers() const {
  std::map<std::string, CallerUsage> sums;
  for (const SessionPtr& session : fleet_->All()) {
    for (const CallerUsage& one : CallOn(session, [](Link& link) { return link.ListCallers(); })) {
      CallerUsage& sum = sums[one.caller];
      sum = {one.caller, sum.memory_bytes + one.memory_bytes, sum.disk_bytes + one.disk_bytes,
             sum.jobs + one.jobs, sum.device_time + one.device_time};
    }
  }
  const auto callers = std::views::values(sums);
  return {callers.begin(), callers.end()};
}

ServerInfo Client::Info() const {
  return Retry(*fleet_, nullptr, Fleet::Preference::kSameAsBefore).Run([](const auto& link) {
    return link->Info();
  });
}

std::optional<std::string> Client::PrivateAddress() const {
  const SessionPtr only = fleet_->OnlyOne();
  if (!only) return std::nullopt;
  const std::string address = CallOn(only, [](Link& link) { return link.address().ToString(); });
  return only->has_private_daemon() ? std::optional(address) : std::nullopt;
}

std::optional<Progress> Client::LatestTransfer() const {
  const Meter& meter = fleet_->settings().meter;
  const Progress progress{meter.sending, meter.done, meter.total};
  return progress.done_bytes < progress.total_bytes ? std::optional(progress) : std::nullopt;
}

bool Client::IsServing() const {
  std::optional<Error> failure;
  bool reached = false;
  for (const SessionPtr& session : fleet_->All()) {
    try {
      if (!session->link()->Info().stopping) return true;
      reached = true;
    } catch (const Error& error) {
      failure = error;
    }
  }
  if (!reached) throw Error(failure.value());
  return false;
}

const ArrayShape& StoredMatrix::array_shape() const {
  return StoredAccess::Remote(*this).array_shape();
}

std::string StoredMatrix::Version() const {
  const RemoteMatrix& remote = StoredAccess::Remote(*this);
  return CallOn(remote.session(), [&](Link& link) { return link.GetMatrix(remote.id(), false); })
      .version;
}

}  // namespace gemm
