#include "client/src/session.h"

#include <google/protobuf/empty.pb.h>
#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/generic/generic_stub.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <thread>
#include <tuple>
#include <utility>

#include "client/src/link.h"
#include "common/text.h"
#include "proto/wire/convert.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;

std::atomic<pid_t> connected_process = 0;

// A first connection to a daemon that is listening does sometimes fail.
std::unique_ptr<Link> Connect(const Address& address) {
  connected_process = getpid();
  for (auto pause = 10ms;; pause *= 3) {
    try {
      return std::make_unique<Link>(address);
    } catch (const Error& error) {
      if (!error.retryable() || pause > 100ms) Fail(ErrorCode::kUnavailable, error.what());
    }
    std::this_thread::sleep_for(pause);
  }
}

// For calls that the daemon answers at once.
void SetShortDeadline(grpc::ClientContext& context) {
  context.set_deadline(std::chrono::system_clock::now() + 10s);
}

}  // namespace

bool ForkedAfterConnecting() { return connected_process != 0 && connected_process != getpid(); }

Session::Session(const Address& address, std::shared_ptr<void> companion)
    : companion_(std::move(companion)), link_(Connect(address)) {}

Session::~Session() {
  if (ForkedAfterConnecting()) std::ignore = link_.release();
}

bool Session::alive() const { return !ForkedAfterConnecting() && link_->alive(); }
const std::string& Session::backend() const { return link_->greeting().backend(); }

Session::Answer Session::Multiply(const wire::ProductMessage& product) {
  v1::MultiplyRequest request;
  *request.mutable_product() = wire::ToProto(product);
  request.set_session_id(link_->greeting().session_id());
  grpc::ClientContext context;
  v1::MultiplyResponse response;
  link_->Check(link_->stub().Multiply(&context, request, &response), context);
  Answer answer{wire::FromProto(response.view(), "the result"), "", response.matrix_id(),
                wire::FromProto(response.timings())};
  if (answer.matrix_id.empty()) answer.data = std::move(*response.mutable_data());
  return answer;
}

std::vector<std::string> Session::Create(std::span<const wire::NewMatrix> matrices) {
  v1::CreateMatrixRequest request;
  request.set_session_id(link_->greeting().session_id());
  for (const wire::NewMatrix& matrix : matrices) {
    auto& added = *request.add_matrices();
    *added.mutable_view() = wire::ToProto(matrix.view);
    added.set_single_use(matrix.single_use);
  }
  grpc::ClientContext context;
  v1::CreateMatrixResponse response;
  link_->Check(link_->stub().CreateMatrix(&context, request, &response), context);
  if (response.matrix_ids_size() != request.matrices_size()) {
    Fail(ErrorCode::kInternal, "gemmd made ", response.matrix_ids_size(), " matrices, not ",
         matrices.size());
  }
  return {response.matrix_ids().begin(), response.matrix_ids().end()};
}

void Session::Write(std::span<const Outgoing> matrices) {
  grpc::ClientContext context;
  v1::WriteMatrixResponse response;
  const auto stream = link_->stub().WriteMatrix(&context, &response);
  v1::WriteMatrixRequest chunk;
  bool open = true;  // If the stream closes, Finish says why.
  for (const auto& [id, bytes] : matrices) {
    chunk.set_matrix_id(id);
    for (int64_t offset = 0; open && offset < bytes.size(); offset += wire::kChunkBytes) {
      std::string& data = *chunk.mutable_data();
      data.resize(std::min(wire::kChunkBytes, bytes.size() - offset));
      bytes.Read(offset, std::as_writable_bytes(std::span(data)));
      chunk.set_byte_offset(offset);
      open = stream->Write(chunk);
    }
  }
  stream->WritesDone();
  link_->Check(stream->Finish(), context);
}

void Session::Read(const std::string& matrix_id, int64_t offset, std::span<std::byte> out) {
  v1::ReadMatrixRequest request;
  request.set_matrix_id(matrix_id);
  request.set_byte_offset(offset);
  request.set_byte_count(std::ssize(out));
  grpc::ClientContext context;
  const auto stream = link_->stub().ReadMatrix(&context, request);
  size_t received = 0;
  for (v1::ReadMatrixResponse chunk; stream->Read(&chunk); received += chunk.data().size()) {
    if (received + chunk.data().size() > out.size()) continue;
    std::ranges::copy(wire::AsBytes(chunk.data()), out.data() + received);
  }
  link_->Check(stream->Finish(), context);
  if (received != out.size()) {
    Fail(ErrorCode::kInternal, "gemmd sent ", received, " bytes, not ", out.size());
  }
}

void Session::Delete(std::span<const std::string> matrix_ids) {
  v1::DeleteMatrixRequest request;
  request.mutable_matrix_ids()->Assign(matrix_ids.begin(), matrix_ids.end());
  grpc::ClientContext context;
  SetShortDeadline(context);
  v1::DeleteMatrixResponse response;
  link_->Check(link_->stub().DeleteMatrix(&context, request, &response), context);
}

ServerInfo Session::Info() {
  grpc::ClientContext context;
  SetShortDeadline(context);
  v1::GetServerInfoResponse response;
  link_->Check(link_->stub().GetServerInfo(&context, {}, &response), context);
  return wire::FromProto(response);
}

bool Session::IsServing() {
  // On the wire these are grpc.health.v1's request for the whole server, and its response.
  const google::protobuf::Empty request;
  google::protobuf::Int32Value response;
  constexpr int kServing = 1;
  grpc::ClientContext context;
  SetShortDeadline(context);
  auto status = std::make_shared<std::promise<grpc::Status>>();
  grpc::TemplatedGenericStub<google::protobuf::Empty, google::protobuf::Int32Value>(
      link_->channel())
      .UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &response,
                 [status](const grpc::Status& done) { status->set_value(done); });
  link_->Check(status->get_future().get(), context);
  return response.value() == kServing;
}

RemoteMatrices::~RemoteMatrices() {
  try {
    if (session_->alive()) session_->Delete(ids_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they go with the session.
  }
}

}  // namespace gemm
