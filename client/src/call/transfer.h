// Transfers that take long, and go on where they were after a lost connection.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/src/call/handles.h"
#include "client/src/call/retry.h"

namespace gemm {

/// New matrices on one server, under one reservation. They are deleted with this object.
class Upload {
 public:
  /// The first of `matrices` are filled from `sources`. Any others are for outputs.
  Upload(Fleet::SessionPtr session, std::vector<wire::NewMatrix> matrices,
         const std::vector<View>& sources, std::vector<std::string> used_with = {});

  /// Does what is left to do, and then returns what `use` does with the ids. If they are gone or
  /// used up, as when this process was suspended for long, it throws an error that is worth a
  /// retry, and the next call starts over.
  template <class Use>
  auto Continue(Link& link, Retry& retry, Use use) {
    try {
      Send(link, retry);
      return use(ids_.get());
    } catch (const Error& error) {
      throw Explain(error, retry);
    }
  }

  const Fleet::SessionPtr& session() const { return ids_.session(); }
  std::vector<std::string> TakeIds() { return ids_.Take(); }

 private:
  void Send(Link& link, const Retry& retry);
  Error Explain(const Error& error, Retry& retry);

  const std::vector<wire::NewMatrix> matrices_;
  const std::vector<std::optional<Packer>> sources_;
  const std::vector<std::string> used_with_;
  Tally tally_;
  OwnedIds ids_;
  std::string made_in_;  // A session's id.
  bool filled_ = false;
  std::optional<Error> overload_;
};

/// A view of a stored matrix, on its way to `out`.
class Download {
 public:
  Download(const Session& session, std::string id, const ViewSpec& view, const Unpacker& out)
      : id_(std::move(id)),
        view_(view),
        out_(out),
        tally_(session.settings().meter, 0, out_.size()) {}

  /// Fetches what is left.
  void Continue(Link& link, Retry& retry);

 private:
  const std::string id_;
  const ViewSpec view_;
  const Unpacker out_;
  Tally tally_;
  int64_t fetched_ = 0;
};

/// That view of a matrix, packed.
Matrix Fetch(const Fleet::SessionPtr& session, const std::string& id, const ViewSpec& view);

/// Puts a result that came inline in its place.
void Unpack(const std::string& data, const Unpacker& to);

}  // namespace gemm
