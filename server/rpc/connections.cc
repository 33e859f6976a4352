#include "server/rpc/connections.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>
#include <utility>

#include "common/base/text.h"
#include "server/log_limit.h"

namespace gemm {
namespace {

using std::chrono::steady_clock;

ino_t InodeOfSocket(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

std::string NameOfIp(int family, const void* number, in_port_t port) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, number, text.data(), text.size());
  return Cat(text.data(), ":", ntohs(port));
}

// What NameOfPeer makes of gRPC's name for the other end.
std::string NameByAddress(const Descriptor& socket) {
  sockaddr_storage any{};
  socklen_t size = sizeof any;
  if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&any), &size) != 0) return "";
  if (any.ss_family == AF_INET) {
    const auto& four = reinterpret_cast<const sockaddr_in&>(any);
    return NameOfIp(AF_INET, &four.sin_addr, four.sin_port);
  }
  if (any.ss_family == AF_INET6) {
    const auto& six = reinterpret_cast<const sockaddr_in6&>(any);
    return IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)
               ? NameOfIp(AF_INET, &six.sin6_addr.s6_addr[12], six.sin6_port)
               : NameOfIp(AF_INET6, &six.sin6_addr, six.sin6_port);
  }
  ucred peer{};
  size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  const auto& local = reinterpret_cast<const sockaddr_un&>(any);
  const bool abstract = local.sun_path[0] == '\0';
  return Connections::NameOfPeer(abstract ? Cat("unix-abstract:", &local.sun_path[1]) : "unix:",
                                 peer.uid);
}

// Through a copy, since the owner may close the descriptor at any moment.
void ShutDownSocket(int descriptor, ino_t inode) {
  const Descriptor copy(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (InodeOfSocket(copy.get()) == inode) shutdown(copy.get(), SHUT_RDWR);
}

}  // namespace

Connections::Call::~Call() {
  if (connections_ == nullptr) return;
  const std::lock_guard lock(connections_->mutex_);
  connections_->calls_.erase(this);
  connections_->last_calls_[name_] = steady_clock::now();
}

void Connections::Call::Join(Connections& connections, std::string name, std::string session) {
  name_ = std::move(name);
  session_ = std::move(session);
  last_work_ = steady_clock::now();
  const std::lock_guard lock(connections.mutex_);
  connections.calls_.insert(this);
  connections_ = &connections;
}

void Connections::Call::SetSession(std::string session) {
  const std::lock_guard lock(connections_->mutex_);
  session_ = std::move(session);
}

void Connections::Call::SetWorking(bool working) {
  if (working_.exchange(working)) last_work_ = steady_clock::now();
}

std::string Connections::NameOf(const Descriptor& socket) { return Cat("fd:", socket.get()); }

// gRPC writes "ipv4:192.0.2.1:80" or "ipv6:%5Bfe80::1%252%5D:80". For a unix socket, older versions
// write "fd:7", and newer ones the name of the client's socket, which most do not have.
std::string Connections::NameOfPeer(std::string_view peer, std::optional<uid_t> uid) {
  if (peer.starts_with("fd:")) return std::string(peer);
  std::string_view rest = peer.substr(peer.find(':') + 1);
  if (uid) {
    const bool automatic = peer.starts_with("unix-abstract:") &&
                           rest.find_first_not_of("0123456789abcdef") == std::string_view::npos;
    return Cat("uid:", *uid, ":", automatic ? rest : "");
  }
  const std::string_view port = rest.substr(rest.rfind(':') + 1);
  rest = rest.substr(0, rest.rfind(':'));
  if (rest.starts_with("%5B")) rest.remove_prefix(3);
  return Cat(Trim(rest.substr(0, rest.find('%')), "[]"), ":", port);
}

int64_t Connections::MostForThisProcess() {
  constexpr int64_t kMostAtAll = 65536;  // Each takes memory too.
  constexpr int64_t kLeast = 8;
  constexpr int64_t kForMetricsAndFiles = 64;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::error_code ignored;
  const int64_t open =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {});
  const auto all = static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX));
  // A region has a descriptor for a moment, and a driver opens more as it goes.
  const int64_t most = (all - open - kForMetricsAndFiles) * 7 / 8;
  if (most < kLeast) {
    Fail(ErrorCode::kSystem, "the limit of ", all,
         " open files (ulimit -n) leaves too few for connections; raise it to 1024 or more");
  }
  return std::min(most, kMostAtAll);
}

bool Connections::Admit(const Descriptor& socket, std::shared_ptr<const void> server) {
  Entry entry{InodeOfSocket(socket.get()), NameOf(socket), NameByAddress(socket),
              steady_clock::now(), std::move(server)};
  const std::lock_guard one_at_a_time(admitting_);
  std::unique_lock lock(mutex_);
  entries_.erase(socket.get());
  if (std::ssize(entries_) >= most_) ForgetClosed();
  if (std::ssize(entries_) >= most_ && !MakeRoom(lock)) return false;
  entries_.emplace(socket.get(), std::move(entry));
  if (last_calls_.size() > 4 * entries_.size()) ForgetOldNames();
  return true;
}

void Connections::Sweep() {
  const std::lock_guard one_at_a_time(admitting_);
  const std::lock_guard lock(mutex_);
  ForgetClosed();
}

void Connections::ForgetClosed() {
  std::erase_if(entries_,
                [](const auto& entry) { return InodeOfSocket(entry.first) != entry.second.inode; });
}

void Connections::ForgetOldNames() {
  std::map<std::string, Time> kept;
  for (const auto& [descriptor, entry] : entries_) {
    kept.insert(last_calls_.extract(entry.by_descriptor));
    kept.insert(last_calls_.extract(entry.by_address));
  }
  last_calls_ = std::move(kept);
}

std::map<std::string_view, Connections::Standing> Connections::StandingsOfOpenCalls() const {
  std::map<std::string_view, Standing> names;
  for (const Call* call : calls_) {
    const Standing own{call->working_ ? State::kWorking : State::kIdle, call->last_work_};
    names[call->name_] = std::max(names[call->name_], own);
  }
  std::map<std::string_view, Standing> sessions;
  for (const Call* call : calls_) {
    if (call->session_.empty()) continue;
    sessions[call->session_] = std::max(sessions[call->session_], names[call->name_]);
  }
  for (const Call* call : calls_) {
    names[call->name_] = std::max(names[call->name_], sessions[call->session_]);
  }
  return names;
}

// Unused ones go several at a time, so that a flood of them does not cost a search each.
std::vector<int> Connections::ChooseVictims() const {
  const std::map<std::string_view, Standing> open = StandingsOfOpenCalls();
  std::vector<std::pair<Standing, int>> spare;
  size_t unused = 0;
  for (const auto& [descriptor, entry] : entries_) {
    Standing standing{State::kUnused, entry.accepted};
    for (const std::string* name : {&entry.by_descriptor, &entry.by_address}) {
      if (const auto last = last_calls_.find(*name);
          last != last_calls_.end() && last->second > entry.accepted) {
        standing = std::max(standing, {State::kIdle, last->second});
      }
      if (const auto found = open.find(*name); found != open.end()) {
        standing = std::max(standing, found->second);
      }
    }
    if (standing.state == State::kUnused) ++unused;
    if (standing.state != State::kWorking) spare.emplace_back(standing, descriptor);
  }
  std::ranges::sort(spare);
  // The latest few may be clients that are about to make their first call.
  const Time recently = steady_clock::now() - std::chrono::seconds(2);
  for (int64_t arriving = 0;
       arriving < most_ / 5 && unused > 0 && spare[unused - 1].first.since > recently; ++arriving) {
    spare[--unused].first.state = State::kArriving;
  }
  std::ranges::sort(spare);
  spare.resize(std::min(spare.size(), 1 + (unused / 8)));
  std::vector<int> victims(spare.size());
  std::ranges::transform(spare, victims.begin(), [](const auto& one) { return one.second; });
  return victims;
}

bool Connections::MakeRoom(std::unique_lock<std::mutex>& lock) {
  const std::vector<int> victims = ChooseVictims();
  static LogLimit limit("the limit on connections");
  if (limit.Allows(spdlog::level::warn)) {
    spdlog::warn("{} connections are open, which is the limit (see ulimit -n); {}", most_,
                 victims.empty() ? "all are at work, so a new one is refused"
                                 : Cat("closing ", victims.size(), " of the idle ones"));
  }
  std::vector<std::pair<int, ino_t>> closing;
  std::set<std::string> names;
  for (const int victim : victims) {
    const auto entry = entries_.extract(victim);
    closing.emplace_back(victim, entry.mapped().inode);
    names.insert({entry.mapped().by_descriptor, entry.mapped().by_address});
  }
  for (Call* call : calls_) {
    if (names.contains(call->name_)) call->evicted_ = true;
  }
  for (const auto& [descriptor, inode] : closing) ShutDownSocket(descriptor, inode);
  // Or newcomers could take descriptors faster than these come back. Their calls need the lock.
  lock.unlock();
  const Time patience = steady_clock::now() + std::chrono::seconds(1);
  for (const auto& [descriptor, inode] : closing) {
    while (InodeOfSocket(descriptor) == inode && steady_clock::now() < patience) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  lock.lock();
  return !victims.empty();
}

}  // namespace gemm
