#include "client/src/session.h"

#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "client/src/interruption.h"
#include "client/src/shared_memory.h"
#include "common/base/text.h"
#include "common/os/process_limits.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;

// How long the daemon keeps the session of a client that is cut off, or dead.
constexpr std::chrono::seconds kUnixLinger{2};
constexpr std::chrono::seconds kTcpLinger{10};
constexpr int kMostConnections = 64;
constexpr size_t kMostIdsPerDelete = 4096;

std::atomic<pid_t> connected_process = 0;

// In the child of a process that had begun to connect, gRPC's threads are gone, its sockets are
// still the parent's and locks may be held for ever, so no link may be made, used or closed.
bool ForkedAfterConnecting() { return connected_process != 0 && connected_process != getpid(); }

// Leaves in `ids` those that are worth sending again.
void SendDeletes(Link& link, std::vector<std::string>& ids) {
  while (!ids.empty()) {
    const size_t count = std::min(ids.size(), kMostIdsPerDelete);
    try {
      link.Delete(std::span(ids).last(count));
    } catch (const Error& error) {
      if (error.retryable() || !link.alive()) return;
    }
    ids.resize(ids.size() - count);
  }
}

}  // namespace

void RefuseAfterFork() {
  pid_t none = 0;
  if (connected_process == 0) connected_process.compare_exchange_strong(none, getpid());
  if (!ForkedAfterConnecting()) return;
  Fail(ErrorCode::kSystem,
       "gemmd cannot be reached after a fork from a process that had called it; fork before the "
       "first call, or start a new program, as Python's \"spawn\" does");
}

SessionSettings::SessionSettings(const ClientOptions& options)
    : retry_for(options.retry_for),
      connections(options.connections),
      private_daemon(options.private_daemon),
      credentials(options) {
  if (options.retry_for < 0s) {
    Refuse("retry_for is ", options.retry_for.count(), " ns, but must not be negative");
  }
  if (options.connections < 1 || options.connections > kMostConnections) {
    Refuse("connections is ", options.connections, ", but must lie between 1 and ",
           kMostConnections);
  }
}

std::shared_ptr<Session> Session::Make(std::shared_ptr<const SessionSettings> settings,
                                       const std::optional<Address>& address) {
  return {new Session(std::move(settings), address), [](const Session* session) {
            if (!session->reached_ || !ForkedAfterConnecting()) delete session;
          }};
}

std::shared_ptr<Link> Session::link() {
  RefuseAfterFork();
  if (auto live = LiveLink()) return live;
  Interruption::Check();
  const int64_t earlier_failures = failures_;
  std::unique_lock lock(connecting_, std::defer_lock);
  while (!lock.try_lock_until(Interruption::NextLook())) Interruption::Check();
  if (auto live = LiveLink()) return live;
  // Threads that waited for one attempt share its failure, and do not each take as long again.
  if (failures_ != earlier_failures) throw Error(*last_failure_);
  try {
    if (!reached_) locator_.WaitWhileStarting();
    return Connect(locator_.FindOrStart(), {});
  } catch (const Error& error) {
    Interruption::Check();  // The others have not been interrupted.
    last_failure_ = error;
    ++failures_;
    throw;
  }
}

std::shared_ptr<SharedMemory> Session::shared_memory(Link& link) {
  if (!link.address().is_unix()) return nullptr;
  const std::lock_guard lock(attaching_);
  const std::string& id = link.session_id();
  if (!shared_memory_ || !shared_memory_->alive() || shared_memory_->session_id() != id) {
    std::unique_ptr<RegionLink> regions = RegionLink::Open(link.address(), id, link.token());
    if (!regions) return nullptr;
    shared_memory_ = std::make_shared<SharedMemory>(std::move(regions), id,
                                                    link.Info().shared_memory.limit_bytes);
    has_shared_ = true;
  }
  return shared_memory_;
}

bool Session::MakeRoom() {
  if (!has_shared_) return false;
  std::unique_lock lock(attaching_);
  const std::shared_ptr<SharedMemory> memory = shared_memory_;
  lock.unlock();
  return memory->MakeRoom();
}

std::shared_ptr<Link> Session::LiveLink() {
  const std::lock_guard lock(mutex_);
  return link_ && link_->alive() ? link_ : nullptr;
}

std::shared_ptr<Link> Session::Connect(const Address& address, const std::stop_token& stop) {
  const auto on_lost = [this] {
    const std::lock_guard lock(mutex_);
    lost_ = true;
    changed_.notify_all();
  };
  std::shared_ptr<Link> fresh = Open({.address = address,
                                      .session_id = id_,
                                      .linger = address.is_unix() ? kUnixLinger : kTcpLinger,
                                      .on_lost = on_lost,
                                      .stop = stop,
                                      .connections = settings_->connections,
                                      .credentials = settings_->credentials.Load()});
  if (!fresh->found_stopping()) served_ = true;
  id_ = fresh->session_id();
  has_private_daemon_ = locator_.is_private();
  std::shared_ptr<Link> old;
  {
    const std::lock_guard lock(mutex_);
    old = std::exchange(link_, fresh);
  }
  if (!reached_.exchange(true)) {
    keeper_ = StartThread([this](const std::stop_token& ending) { KeepConnected(ending); });
  }
  Release({});
  return fresh;
}

std::shared_ptr<Link> Session::Open(LinkOptions options) const {
  for (auto pause = 10ms;; pause *= 3) {
    try {
      return std::make_shared<Link>(options);
    } catch (const Error& error) {
      const bool ended =
          error.code() == ErrorCode::kNotFound || error.code() == ErrorCode::kServerRestarted;
      if (ended && !std::exchange(options.session_id, {}).empty()) continue;
      if (error.code() == ErrorCode::kUnauthenticated) throw;
      // A first connection to a daemon that is listening does sometimes fail.
      if (reached_ || !error.retryable() || pause > 100ms) {
        Fail(ErrorCode::kUnavailable, error.what());
      }
    }
    std::this_thread::sleep_for(pause);
  }
}

void Session::Release(std::vector<std::string> ids) noexcept {
  if (ForkedAfterConnecting()) return;
  try {
    while (const std::shared_ptr<Link> live = TakeUnsent(ids)) {
      SendDeletes(*live, ids);
      if (ids.empty()) return;
      if (!live->alive()) continue;  // Its successor may be there already.
      const std::lock_guard lock(mutex_);
      unsent_deletes_.insert(unsent_deletes_.end(), ids.begin(), ids.end());
      return;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they go with the session.
  }
}

// With a live link, returns it and adds the unsent deletes to `ids`. Otherwise `ids` join those.
std::shared_ptr<Link> Session::TakeUnsent(std::vector<std::string>& ids) {
  const std::lock_guard lock(mutex_);
  unsent_deletes_.insert(unsent_deletes_.end(), ids.begin(), ids.end());
  if (!link_ || !link_->alive()) return nullptr;
  ids = std::exchange(unsent_deletes_, {});
  return link_;
}

TaskQueue& Session::callbacks() {
  RefuseAfterFork();
  const std::lock_guard lock(mutex_);
  if (!callbacks_) callbacks_ = std::make_unique<TaskQueue>(1);
  return *callbacks_;
}

void Session::KeepConnected(const std::stop_token& stop) {
  // The daemon may keep the session for as long as it hears nothing, so this never gives up.
  constexpr std::chrono::seconds kLatePause{1};
  Backoff backoff;
  Deadline until;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return lost_; })) {
    // Links that are lost as soon as they are made do not shorten the pauses.
    if (!until || TimeLeft(until) == 0s) backoff = {};
    until = DeadlineAfter(wire::kMaxLinger);
    lost_ = false;
    for (bool connected = false; !connected;) {
      const std::chrono::nanoseconds pause = TimeLeft(until) != 0s ? backoff.Next() : kLatePause;
      changed_.wait_for(lock, stop, pause, [] { return false; });
      if (stop.stop_requested()) return;
      lock.unlock();
      connected = Reconnect(stop);
      lock.lock();
    }
  }
}

bool Session::Reconnect(const std::stop_token& stop) {
  const std::lock_guard lock(connecting_);
  try {
    if (!LiveLink()) Connect(locator_.Find(), stop);
    return true;
  } catch (const std::exception&) {
    return false;  // The next call makes its own attempt, and reports the cause.
  }
}

}  // namespace gemm
