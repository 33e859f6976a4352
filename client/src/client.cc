#include "gemm/client.h"

#include <array>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "client/src/daemon_process.h"
#include "client/src/packing.h"
#include "client/src/product_call.h"
#include "client/src/session.h"
#include "client/src/stored_access.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {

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
    const std::lock_guard lock(mutex_);
    if (!session_ || !session_->alive()) session_ = Connect();
    return session_;
  }

 private:
  std::shared_ptr<Session> Connect() const {
    if (given_) return std::make_shared<Session>(*given_, nullptr);
    const Address usual = Address::Default();
    if (usual.HasListener()) return std::make_shared<Session>(usual, nullptr);
    if (private_daemon_.empty()) {
      Fail(ErrorCode::kUnavailable, "no gemmd is running at ", Quote(usual.ToString()),
           "; start one with 'gemmd &', or give another's address in GEMM_SERVER");
    }
    const auto daemon =
        std::make_shared<DaemonProcess>(private_daemon_, DaemonProcess::PrivateArguments());
    return std::make_shared<Session>(daemon->address(), daemon);
  }

  const std::string private_daemon_;
  std::optional<Address> given_;
  std::mutex mutex_;  // Guards session_.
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
