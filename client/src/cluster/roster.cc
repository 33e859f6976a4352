#include "client/src/cluster/roster.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <utility>

#include "client/src/cluster/locator.h"
#include "client/src/transport/grpc/grpc_carrier.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::seconds kFreshInDoubt{1};

// Without an address it takes the default socket, or a private daemon.
std::shared_ptr<Session> NewSession(const std::shared_ptr<const SessionSettings>& settings,
                                    const std::optional<Address>& address) {
  return std::make_shared<Session>(settings, address ? address->Describe() : "the default socket",
                                   std::make_unique<Locator>(address, settings->private_daemon));
}

bool IsName(const Address& address) { return !address.is_unix() && !IsIpNumber(address.host); }

// An IPv4 and an IPv6 address are one machine, as with localhost. So the servers are the addresses
// of one family, and if that has only one, gRPC is left to try them all.
std::vector<Address> ServersOf(const Address& address, const std::vector<std::string>& numbers) {
  std::array<std::vector<Address>, 2> families;
  for (const std::string& number : numbers) {
    families.at(number.find(':') == std::string::npos ? 0 : 1)
        .push_back({"", address.host, address.port, number});
  }
  const std::vector<Address>& larger =
      families.at(families[0].size() >= families[1].size() ? 0 : 1);
  return larger.size() > 1 ? larger : std::vector{address};
}

}  // namespace

Roster::Roster(std::string_view servers, std::shared_ptr<const SessionSettings> settings,
               LookUp look_up)
    : settings_(std::move(settings)), look_up_(std::move(look_up)) {
  if (servers.empty()) {
    members_ = std::make_shared<Members::element_type>(
        1, std::make_shared<Member>("", NewSession(settings_, std::nullopt)));
    return;
  }
  const std::vector<std::string_view> texts = Split(servers, ',');
  if (texts.size() > kMostAddresses) Refuse("there are more than ", kMostAddresses, " addresses");
  for (const std::string_view text : texts) {
    const Address& address = entries_.emplace_back(Address::Parse(Trim(text))).address;
    settings_->credentials.CheckSafeFor(address);
    has_names_ = has_names_ || IsName(address);
  }
  if (!has_names_) members_ = Gather();
}

Roster::Members Roster::members() {
  if (!has_names_) return members_;
  RefuseGrpcAfterFork();  // Before any lock.
  std::unique_lock lock(mutex_);
  const auto stale = [this] { return !members_ || steady_clock::now() - looked_up_ >= fresh_for_; };
  if (!stale()) return members_;
  std::unique_lock looking_up(looking_up_, std::try_to_lock);
  if (!looking_up) {
    if (members_) return members_;  // They will do until the other thread is done.
    lock.unlock();
    looking_up.lock();
    lock.lock();
    if (!stale()) return members_;
  }
  lock.unlock();
  Refresh();
  lock.lock();
  return members_;
}

void Roster::Doubt() {
  if (!has_names_) return;
  const std::lock_guard lock(mutex_);
  fresh_for_ = kFreshInDoubt;
}

void Roster::Refresh() {
  Duration fresh_for = kFreshFor;
  for (Entry& entry : entries_) {
    try {
      if (IsName(entry.address)) entry.numbers = look_up_(entry.address);
    } catch (const Error& error) {
      // Taken for one server, it would put a matrix's name on any of its addresses.
      if (entries_.size() == 1 && !members_) {
        Fail(ErrorCode::kUnavailable, "cannot reach gemmd at ", Quote(entry.address.ToString()),
             ": ", error.what());
      }
      fresh_for = kFreshInDoubt;  // Connecting to it will report the cause.
    }
  }
  Members fresh = Gather();
  const std::lock_guard lock(mutex_);
  members_.swap(fresh);  // Those that have left end after the lock.
  looked_up_ = steady_clock::now();
  fresh_for_ = fresh_for;
}

// Only the thread that looks up names changes members_.
Roster::Members Roster::Gather() const {
  std::map<std::string, MemberPtr> known;
  if (members_) {
    for (const MemberPtr& member : *members_) known[member->key] = member;
  }
  std::map<std::string, MemberPtr> present;
  for (const Entry& entry : entries_) {
    for (const Address& server : ServersOf(entry.address, entry.numbers)) {
      const std::string key = server.Direct().ToString();
      MemberPtr& member = known[key];
      if (!member) {
        settings_->credentials.CheckSafeFor(server);
        member = std::make_shared<Member>(key, NewSession(settings_, server));
      }
      present[key] = member;
    }
  }
  const auto members = std::views::values(present);
  return std::make_shared<Members::element_type>(members.begin(), members.end());
}

}  // namespace gemm
