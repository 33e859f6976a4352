#include "client/src/call/routing.h"

#include "client/src/call/retry.h"

namespace gemm {
namespace {

// Two sessions may lead to one daemon, by different addresses.
bool Holds(const Fleet::SessionPtr& session, const RemoteMatrix& matrix) {
  try {
    CallOn(session, [&](Link& link) { return link.GetMatrix(matrix.id(), false); });
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kServerRestarted) throw;
    return false;
  }
}

}  // namespace

Fleet::SessionPtr AskInTurn(Fleet& fleet, const std::function<void(Link&)>& ask) {
  if (Fleet::SessionPtr only = fleet.OnlyOne()) {
    return CallOn(only, [&](Link& link) {
      ask(link);
      return only;
    });
  }
  Failures failures;
  std::optional<Error> unknown;
  for (const Roster::MemberPtr& member : fleet.Ranked(Fleet::Preference::kSameAsBefore)) {
    const Fleet::Visit visit(fleet, member);
    try {
      ask(*member->session->link());
      return member->session;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kServerRestarted) {
        unknown = error;
      } else {
        failures.Add(error, *member->session);
        visit.Shun();
      }
    }
  }
  if (!failures.empty()) throw failures.Sum("it is on none of the servers that can be reached");
  throw Error(unknown.value());
}

Fleet::SessionPtr HolderOf(Fleet& fleet, const RemoteMatrix& matrix) {
  if (&matrix.session()->settings() == &fleet.settings()) return matrix.session();
  if (Fleet::SessionPtr only = fleet.OnlyOne()) return only;
  return AskInTurn(
      fleet, [&](Link& link) { link.GetMatrix(matrix.id(), false); });  // It is another client's.
}

Fleet::SessionPtr OnlyServerFor(Fleet& fleet, std::span<RemoteMatrix* const> stored,
                                std::span<const std::string_view> names, const std::string& name,
                                const std::string& request_id) {
  Fleet::SessionPtr only = name.empty() ? nullptr : fleet.HomeOf(name);
  std::string reason = only ? Cat("the name ", Quote(name), " belongs") : "";
  for (size_t input = 0; input < stored.size(); ++input) {
    if (stored[input] == nullptr) continue;
    Fleet::SessionPtr holder = HolderOf(fleet, *stored[input]);
    if (!only) {
      only = std::move(holder);
      reason = Cat(names[input], " is");
    } else if (holder != only && !Holds(only, *stored[input])) {
      Refuse("a product cannot span different servers: ", reason, " on ", Quote(only->name()),
             ", and ", names[input], " is on ", Quote(holder->name()),
             "; names that agree up to a '.', as net.w1 and net.w2 do, are on one server");
    }
  }
  // Or a repeat could go to another server, and make another job.
  return !only && !request_id.empty() ? fleet.Highest(request_id) : only;
}

}  // namespace gemm
