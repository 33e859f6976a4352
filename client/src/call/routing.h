// Finding the server that has an id.
#pragma once

#include <functional>
#include <span>

#include "client/src/call/handles.h"

namespace gemm {

/// The server on which `ask` does not throw kServerRestarted, since an id in it is from there.
Fleet::SessionPtr AskInTurn(Fleet& fleet, const std::function<void(Link&)>& ask);

Fleet::SessionPtr HolderOf(Fleet& fleet, const RemoteMatrix& matrix);

/// The server that an operation must go to, if any. Refuses one that would have to go to two.
/// `stored` is null for each of the inputs called `names` that is not stored.
Fleet::SessionPtr OnlyServerFor(Fleet& fleet, std::span<RemoteMatrix* const> stored,
                                std::span<const std::string_view> names, const std::string& name,
                                const std::string& request_id);

}  // namespace gemm
