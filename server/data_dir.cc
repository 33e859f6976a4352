#include "server/data_dir.h"

#include <fmt/format.h>
#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "common/base/text.h"

namespace gemm {
namespace {

namespace fs = std::filesystem;

// As the XDG Base Directory Specification has it, which ignores a relative path.
fs::path StateHome() {
  if (const char* state = std::getenv("XDG_STATE_HOME"); state != nullptr && *state == '/') {
    return state;
  }
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home != '/') {
    const passwd* const user = getpwuid(geteuid());
    home = user != nullptr ? user->pw_dir : nullptr;
  }
  if (home == nullptr) Fail(ErrorCode::kSystem, "neither XDG_STATE_HOME nor HOME is set");
  return fs::path(home) / ".local/state";
}

// Different texts give different names. A slash becomes "+".
std::string FolderName(std::string_view text) {
  std::string name;
  for (const unsigned char c : text) {
    const bool plain = std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == ':';
    name += plain || c == '/' ? std::string(1, c == '/' ? '+' : static_cast<char>(c))
                              : fmt::format("%{:02X}", c);
  }
  return name;
}

// The default socket's path differs between a login and cron, so it is no part of the key.
// Of several addresses, the default socket counts if it is among them, and else the first in order.
std::optional<Address> KeyAddress(const DaemonOptions& options) {
  if (options.is_private || options.listen.empty()) return std::nullopt;
  std::vector<Address> addresses = options.listen;
  for (Address& address : addresses) {
    if (address.is_unix()) address.socket = fs::absolute(address.socket).lexically_normal();
  }
  const auto is_default = [](const Address& address) {
    return address.socket.filename() == "gemmd.sock" && address.socket == Address::Default().socket;
  };
  if (std::ranges::any_of(addresses, is_default)) return std::nullopt;
  return std::ranges::min(addresses, {}, &Address::ToString);
}

fs::path DefaultFolder(const DaemonOptions& options, int attempt) {
  utsname host{};
  uname(&host);
  const std::optional<Address> address = KeyAddress(options);
  std::string name = address ? FolderName(address->ToString()) : "default";
  // Any number of daemons may ask for a free port.
  if (address && !address->is_unix() && address->port == 0 && attempt > 0) {
    name += Cat("+", attempt + 1);
  }
  return StateHome() / "gemmd" / FolderName(host.nodename) / name;
}

}  // namespace

DiskOptions ChooseDisk(const DaemonOptions& options) {
  DiskOptions disk{
      .is_private = options.is_private, .bytes = options.disk, .caller_bytes = options.caller_disk};
  if (options.data_dir.empty()) {
    disk.folder = [options](int attempt) { return DefaultFolder(options, attempt); };
  } else if (options.data_dir != "none") {
    disk.folder = [path = fs::absolute(options.data_dir)](int) { return path; };
  }
  return disk;
}

}  // namespace gemm
