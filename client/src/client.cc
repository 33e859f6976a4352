#include "gemm/client.h"

#include <array>
#include <utility>

#include "client/src/fleet.h"
#include "client/src/product_call.h"
#include "client/src/shared_memory.h"
#include "client/src/stored_access.h"
#include "client/src/transfer.h"
#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/packing.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

using SessionPtr = Fleet::SessionPtr;

// The servers' lists, one after another. With several, a token is "INDEX/" and that server's own.
template <class Item>
Page<Item> List(Fleet& fleet, PageRequest request, Page<Item> (Link::*list)(const PageRequest&)) {
  if (request.size < 0) Refuse("the page size is ", request.size, ", but must not be negative");
  const std::vector<SessionPtr> sessions = fleet.All();
  const auto ask = [&](Link& link) { return (link.*list)(request); };
  if (sessions.size() == 1) return sessions.front()->Call(ask);

  size_t index = 0;
  if (!request.token.empty()) {
    const std::vector<std::string_view> parts = Split(request.token, '/');
    index = About("the page token", [&] { return ParseInteger(parts.front()); });
    if (parts.size() != 2 || index >= sessions.size()) Refuse("the page token is not of this list");
    request.token = std::string(parts.back());
  }
  for (;; request.token.clear()) {
    Page<Item> page = sessions[index]->Call(ask);
    if (page.next_token.empty() && ++index == sessions.size()) return page;
    page.next_token = Cat(index, "/", page.next_token);
    if (!page.items.empty()) return page;
  }
}

Matrix AllocateIn(Session& session, Retry& retry, const ViewSpec& spec) {
  const int64_t bytes = PackedBytes("the matrix", spec);
  const std::shared_ptr<SharedMemory> memory =
      retry.Run([&] { return session.shared_memory(*session.link()); });
  if (!memory || bytes == 0) return Matrix(spec);
  if (const std::optional<SharedMemory::Use> use = memory->Take(bytes)) {
    return use->Hold(spec, SharedMemory::Holder::kAllocation);
  }
  memory->GiveUp();
  return Matrix(spec);
}

}  // namespace

Client::Client(const ClientOptions& options) : fleet_(std::make_shared<Fleet>(options)) {}

Matrix Client::Multiply(const Operand& a, const Operand& b, const MultiplyOptions& options) const {
  return ProductCall(a, b, options, std::nullopt).Fetch(*fleet_).value();
}

void Client::MultiplyInto(const MutableView& out, const Operand& a, const Operand& b,
                          const MultiplyOptions& options) const {
  const std::optional<Matrix> result = ProductCall(a, b, options, out).Fetch(*fleet_);
  if (result) CopyView(out, result->view());
}

StoredMatrix Client::MultiplyAndKeep(const Operand& a, const Operand& b,
                                     const MultiplyOptions& options) const {
  return ProductCall(a, b, options, std::nullopt).Keep(*fleet_);
}

Job Client::Submit(const Operand& a, const Operand& b, const MultiplyOptions& options) const {
  return ProductCall(a, b, options, std::nullopt).Submit(*fleet_);
}

Matrix Client::Allocate(const ViewSpec& spec) const {
  CheckView("the matrix", PackedSpec(spec));
  return fleet_->Run({}, std::nullopt, [&](const SessionPtr& session, Retry& retry) {
    return AllocateIn(*session, retry, spec);
  });
}

Job Client::FindJob(std::string_view id) const {
  wire::HeldJob held;
  SessionPtr holder = fleet_->Search([&](Link& link) { held = link.HoldJob(std::string(id)); });
  return StoredAccess::MakeJob(std::move(holder), held);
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
  const Packer bytes(view);
  const auto put = [&](const SessionPtr& session, Retry& retry) {
    return RunWhole(*session, retry, [&] {
      const std::string id = session->link()->Create({&matrix, 1}, {}, std::nullopt).front();
      StoredMatrix stored = StoredAccess::Own(session, id, matrix.view, matrix.array_shape);
      Upload(*session, retry, std::array{Link::Outgoing{id, bytes, {0, bytes.size()}}});
      return stored;
    });
  };
  StoredMatrix stored =
      fleet_->Run({named ? fleet_->HomeOf(options.name) : nullptr}, std::nullopt, put);
  const RemoteMatrix& remote = StoredAccess::Remote(stored);
  fleet_->DeleteElsewhere(options.name, remote.session(), remote.id());
  return stored;
}

StoredMatrix Client::Find(std::string_view name) const {
  const SessionPtr home = fleet_->HomeOf(QualifiedName::Parse(name).name);
  const wire::FoundMatrix found =
      home->Call([&](Link& link) { return link.HoldMatrix(Cat("@", name)); });
  return StoredAccess::Own(home, found.matrix_id, found.info.spec, found.info.array_shape);
}

Matrix Client::Get(const StoredMatrix& matrix) const {
  const RemoteMatrix& remote = StoredAccess::Remote(matrix);
  CheckView("the matrix", matrix.spec(), StoredAccess::CheckedBytes("the matrix", matrix));
  const SessionPtr holder = fleet_->HolderOf(remote);
  Retry retry = holder->NewRetry();
  return Fetch(*holder, retry, remote.id(), matrix.spec());
}

bool Client::Delete(std::string_view name) const {
  const std::array ids = {Cat("@", name)};
  const SessionPtr home = fleet_->HomeOf(QualifiedName::Parse(name).name);
  const auto [at_home, boot_id] =
      home->Call([&](Link& link) { return std::pair(link.Delete(ids) > 0, link.boot_id()); });
  return fleet_->DeleteElsewhere(name, *home, boot_id) || at_home;
}

Page<MatrixInfo> Client::ListMatrices(const PageRequest& page) const {
  return List(*fleet_, page, &Link::ListMatrices);
}

ServerInfo Client::Info() const {
  return fleet_->Run({}, std::nullopt, [](const SessionPtr& session, Retry& retry) {
    return retry.Run([&] { return session->link()->Info(); });
  });
}

bool Client::IsServing() const {
  std::optional<Error> failure;
  bool reached = false;
  for (const SessionPtr& session : fleet_->All()) {
    try {
      if (session->link()->IsServing()) return true;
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

}  // namespace gemm
