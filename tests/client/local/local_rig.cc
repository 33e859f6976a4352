#include "tests/client/local/local_rig.h"

#include <cstdlib>

#include "common/base/text.h"
#include "tests/support/eventually.h"

namespace gemm::test {
namespace {

RigOptions WithRings(RigOptions options, int64_t shared_rings) {
  options.ring_size = LocalRig::kRing;
  options.shared_bytes = shared_rings * LocalRig::kRing.bytes;
  return options;
}

Address InNewFolder() {
  std::string folder = std::filesystem::temp_directory_path() / "gemm-local-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) Fail(ErrorCode::kSystem, "cannot make ", Quote(folder));
  return Address::Parse(Cat("unix:", folder, "/gemmd.sock"));
}

}  // namespace

LocalRig::LocalRig(RigOptions options, int64_t shared_rings)
    : ServiceRig(WithRings(std::move(options), shared_rings)),
      address_(InNewFolder()),
      socket_(std::in_place, address_, gate_, connections_, frontend()) {}

LocalRig::~LocalRig() {
  socket_.reset();
  std::error_code ignored;
  std::filesystem::remove(address_.socket.parent_path(), ignored);
}

Client LocalRig::NewClient() const { return Client(address_.ToString()); }

bool LocalRig::Rests() {
  return Eventually(
      [this] { return frontend().lifecycle().idle() && frontend().Info().jobs == 0; });
}

}  // namespace gemm::test
