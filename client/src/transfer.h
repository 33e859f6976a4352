// Calls that take long, and go on where they were after a lost connection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "client/src/session.h"
#include "common/base/text.h"
#include "gemm/matrix.h"

namespace gemm {

/// Fills new matrices, each of which is one of `parts`.
void Upload(Session& session, Retry& retry, std::span<const Link::Outgoing> parts);

/// The daemon deletes an upload that stalls, as when this process was suspended. If `error` tells
/// of a missing matrix, this throws one after which the call starts over.
void ThrowIfReclaimed(const Error& error);

/// That view of a matrix, packed, in chunks.
Matrix Download(Session& session, Retry& retry, const std::string& id, const ViewSpec& view);

/// The same, through shared memory where that can be had.
Matrix Fetch(Session& session, Retry& retry, const std::string& id, const ViewSpec& view);

/// A result that came inline.
Matrix Unpack(const std::string& data, const ViewSpec& view);

/// Runs `attempt`, which makes matrices or a job and then uses them. Besides what any call is tried
/// again for, it starts over if they went with their session or their daemon.
template <class Attempt>
auto RunWhole(Session& session, Retry& retry, Attempt attempt) {
  return retry.Run([&] {
    const std::string began_in = session.link()->session_id();
    try {
      return attempt();
    } catch (const Error& error) {
      const bool gone =
          error.code() == ErrorCode::kServerRestarted || error.code() == ErrorCode::kNotFound;
      if (!gone || session.link()->session_id() == began_in) throw;
      Fail(ErrorCode::kUnavailable, "lost the session with gemmd: ", error.what());
    }
  });
}

}  // namespace gemm
