#include "gemm/client.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "client/src/daemon_process.h"
#include "client/src/packing.h"
#include "client/src/product_call.h"
#include "client/src/session.h"
#include "client/src/stored_access.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {
namespace {

// A daemon claims its socket before it opens its devices, which takes seconds.
void WaitWhileStarting(const Address& address) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (address.is_unix() && address.IsClaimed() && !address.HasListener()) {
    if (std::chrono::steady_clock::now() > deadline) {
      Fail(ErrorCode::kUnavailable, "the gemmd at ", Quote(address.ToString()),
           " has not begun to listen in a minute");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

// Decides where to connect, and keeps a live session.
class Client::State {
 public:
  explicit State(const ClientOptions& options) : private_daemon_(options.private_daemon) {
    const char* from_environment = std::getenv("GEMM_SERVER");
    if (!options.server.empty()) {
      given_ = Address::Parse(options.server);
    } else if (from_environment != nullptr && *from_environment != '\0') {
      given_ = About("GEMM_SERVER", [&] { return Address::Parse(from_environment); });
    }
  }

  std::shared_ptr<Session> session() {
    if (ForkedAfterConnecting()) {
      Fail(ErrorCode::kSystem,
           "gemmd cannot be reached after a fork from a process that had connected to it; fork "
           "before the first call, or exec a new program");
    }
    const int64_t earlier_failures = failures_;
    const std::lock_guard lock(mutex_);
    if (session_ && session_->alive()) return session_;
    // Threads that waited for one attempt share its failure, and do not each take as long again.
    if (failures_ != earlier_failures) throw Error(*last_failure_);
    try {
      return session_ = Connect();
    } catch (const Error& error) {
      last_failure_ = error;
      ++failures_;
      throw;
    }
  }

 private:
  std::shared_ptr<Session> Connect() const {
    const Address address = given_ ? *given_ : Address::Default();
    WaitWhileStarting(address);
    if (given_ || address.HasListener()) return std::make_shared<Session>(address, nullptr);
    if (private_daemon_.empty()) {
      Fail(ErrorCode::kUnavailable, "no gemmd is running at ", Quote(address.ToString()),
           "; start one with 'gemmd &', or give another's address in GEMM_SERVER");
    }
    const auto daemon =
        std::make_shared<DaemonProcess>(private_daemon_, DaemonProcess::PrivateArguments());
    return std::make_shared<Session>(daemon->address(), daemon);
  }

  const std::string private_daemon_;
  std::optional<Address> given_;
  std::atomic<int64_t> failures_ = 0;
  std::mutex mutex_;  // Guards all that follows.
  std::optional<Error> last_failure_;
  std::shared_ptr<Session> session_;
};

Client::Client(const ClientOptions& options) : state_(std::make_shared<State>(options)) {}

Matrix Client::Multiply(const Operand& a, const Operand& b, const MultiplyOptions& options) const {
  return ProductCall(a, b, options, std::nullopt).Run(state_->session());
}

void Client::MultiplyInto(const MutableView& out, const Operand& a, const Operand& b,
                          const MultiplyOptions& options) const {
  const Matrix result = ProductCall(a, b, options, out).Run(state_->session());
  CopyView(out, result.view());
}

StoredMatrix Client::Put(const View& view) const {
  CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  const ViewSpec packed = PackedSpec(view.spec());
  const Packer bytes(view);
  const std::shared_ptr<Session> session = state_->session();
  auto remote = std::make_shared<const RemoteMatrices>(
      session, session->Create(std::array{wire::NewMatrix{.view = packed}}));
  session->Write(std::array{Session::Outgoing{remote->ids().front(), bytes}});
  return StoredAccess::Make(std::move(remote), packed, bytes.size());
}

Matrix Client::Get(const StoredMatrix& matrix) const {
  const std::string& id = StoredAccess::Id(matrix);
  const Strided view = CheckView("the matrix", matrix.spec());
  const int64_t offset = view.offset * SizeOf(view.type);
  const int64_t span = view.End() - view.offset;
  Matrix result(matrix.spec());
  if (span == view.shape.elements()) {
    state_->session()->Read(id, offset, result.view().bytes());
    return result;
  }
  Matrix with_gaps({.type = view.type, .rows = 1, .cols = span});
  state_->session()->Read(id, offset, with_gaps.view().bytes());
  ViewSpec within = matrix.spec();
  within.offset = 0;
  CopyView(result.view(), View(with_gaps.view().bytes(), within));
  return result;
}

ServerInfo Client::Info() const { return state_->session()->Info(); }

bool Client::IsServing() const { return state_->session()->IsServing(); }

}  // namespace gemm
