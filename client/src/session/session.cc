#include "client/src/session/session.h"

#include <condition_variable>
#include <mutex>

#include "common/os/process_limits.h"

namespace gemm {
namespace {

// How long the daemon keeps the session of a client that is cut off, or dead.
constexpr std::chrono::seconds kUnixLinger{2};
constexpr std::chrono::seconds kTcpLinger{10};

constexpr int kMostConnections = 64;
constexpr size_t kMostIdsPerDelete = 4096;

}  // namespace

struct Session::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    keeper = {};
    const std::shared_ptr<Link> last = Swap(nullptr);
  }

  std::shared_ptr<Link> Swap(std::shared_ptr<Link> fresh) {
    const std::lock_guard lock(mutex);
    return std::exchange(link, std::move(fresh));
  }

  std::shared_ptr<Link> LiveLink() {
    const std::lock_guard lock(mutex);
    return link && link->alive() ? link : nullptr;
  }

  // The keeper sends them, with the next link.
  void Postpone(std::span<const std::string> ids) {
    const std::lock_guard lock(mutex);
    unsent_deletes.insert(unsent_deletes.end(), ids.begin(), ids.end());
    needs_care = true;
    changed.notify_all();
  }

  void Delete(std::span<const std::string> ids) {
    const std::shared_ptr<Link> live = LiveLink();
    while (live && !ids.empty()) {
      const auto part = ids.first(std::min(ids.size(), kMostIdsPerDelete));
      ids = ids.subspan(part.size());
      live->StartDelete(part,
                        [this, sent = std::vector(part.begin(), part.end())](const auto& outcome) {
                          const auto* const error = std::get_if<Error>(&outcome);
                          if (error != nullptr && error->retryable()) Postpone(sent);
                        });
    }
    if (!ids.empty()) Postpone(ids);
  }

  void SendPostponed() {
    std::unique_lock lock(mutex);
    const std::vector<std::string> ids = std::exchange(unsent_deletes, {});
    lock.unlock();
    Delete(ids);
  }

  std::atomic<int64_t> failures = 0;
  std::timed_mutex connecting;  // Taken before mutex. Guards the next two, and the finder.
  std::string id;
  std::optional<Error> last_failure;

  std::mutex mutex;  // Guards the next five. A link's threads take it, so no link ends under it.
  std::condition_variable_any changed;
  bool needs_care = false;
  std::vector<std::string> unsent_deletes;
  std::unique_ptr<TaskQueue> callbacks;
  std::shared_ptr<Link> link;

  std::jthread keeper;
};

SessionSettings::SessionSettings(const ClientOptions& options)
    : retry_for(options.retry_for),
      connections(options.connections),
      private_daemon(options.private_daemon),
      credentials(options) {
  if (options.retry_for.count() < 0) {
    Refuse("retry_for is ", options.retry_for.count(), " ns, but must not be negative");
  }
  if (options.connections < 1 || options.connections > kMostConnections) {
    Refuse("connections is ", options.connections, ", but must lie between 1 and ",
           kMostConnections);
  }
}

Session::Session(std::shared_ptr<const SessionSettings> settings, std::string name,
                 std::unique_ptr<Finder> finder)
    : settings_(std::move(settings)), name_(std::move(name)), finder_(std::move(finder)) {}

Session::~Session() = default;

std::shared_ptr<Link> Session::LiveLink() { return state_.Get().LiveLink(); }

std::shared_ptr<Link> Session::link() {
  State& state = state_.Get();
  if (auto live = state.LiveLink()) return live;
  CheckInterruption();
  const int64_t earlier_failures = state.failures;
  std::unique_lock lock(state.connecting, std::defer_lock);
  // By the system's clock, since ThreadSanitizer does not know the other kind of wait.
  while (!lock.try_lock_until(std::chrono::system_clock::now() + TimeLeft(NextLook()).value())) {
    CheckInterruption();
  }
  if (auto live = state.LiveLink()) return live;
  // Threads that waited for one attempt share its failure, and do not each take as long again.
  if (state.failures != earlier_failures) throw Error(state.last_failure.value());
  try {
    return Connect(state, true);
  } catch (const Error& error) {
    CheckInterruption();  // The others have not been interrupted.
    state.last_failure = error;
    ++state.failures;
    throw;
  }
}

std::shared_ptr<Link> Session::Connect(State& state, bool for_call) {
  const Address address = finder_->Find(for_call, reached_);
  auto fresh = std::make_shared<Link>(
      LinkOptions{{address, settings_->credentials.Load(), settings_->connections},
                  state.id,
                  address.is_unix() ? kUnixLinger : kTcpLinger,
                  [&state] { state.Postpone({}); }});
  if (!fresh->found_stopping()) served_ = true;
  reached_ = true;
  state.id = fresh->session_id();
  has_private_daemon_ = finder_->is_private();
  state.Swap(fresh);
  if (for_call && !state.keeper.joinable()) {
    state.keeper =
        StartThread([this, &state](const std::stop_token& stop) { KeepConnected(state, stop); });
  }
  state.SendPostponed();
  return fresh;
}

void Session::Release(const std::vector<std::string>& ids) noexcept {
  try {
    state_.Get().Delete(ids);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they go with the session.
  }
}

std::shared_ptr<Allocation> Session::Allocate(const std::shared_ptr<Link>& link, int64_t bytes) {
  return link->Allocate(
      bytes, [session = weak_from_this(), own = std::weak_ptr(link)](const std::string& id) {
        const std::shared_ptr<Session> outlasts_link = session.lock();
        if (const auto same = outlasts_link ? own.lock() : nullptr) same->StartRelease(id);
      });
}

TaskQueue& Session::callbacks() {
  State& state = state_.Get();
  const std::lock_guard lock(state.mutex);
  if (!state.callbacks) state.callbacks = std::make_unique<TaskQueue>(1);
  return *state.callbacks;
}

// The daemon may keep the session for as long as it hears nothing, so this never gives up.
void Session::KeepConnected(State& state, const std::stop_token& stop) {
  constexpr std::chrono::seconds kLatePause{1};
  Backoff backoff;
  Deadline until;
  std::unique_lock lock(state.mutex);
  while (state.changed.wait(lock, stop, [&] { return state.needs_care; })) {
    // Links that are lost as soon as they are made do not shorten the pauses.
    if (!until || HasPassed(until)) backoff = {};
    until = DeadlineAfter(wire::kMaxLinger);
    state.needs_care = false;
    for (bool connected = false; !connected;) {
      const Duration pause = HasPassed(until) ? kLatePause : backoff.Next();
      state.changed.wait_for(lock, stop, pause, [] { return false; });
      if (stop.stop_requested()) return;
      lock.unlock();
      connected = Reconnect(state, stop);
      lock.lock();
    }
  }
}

bool Session::Reconnect(State& state, const std::stop_token& stop) {
  const std::lock_guard lock(state.connecting);
  const Interruption ends_connecting([&] { return stop.stop_requested(); });
  try {
    if (!state.LiveLink()) Connect(state, false);
    state.SendPostponed();
    return true;
  } catch (const std::exception&) {
    return false;  // The next call makes its own attempt, and reports the cause.
  }
}

}  // namespace gemm
