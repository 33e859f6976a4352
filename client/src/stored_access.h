#pragma once

#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "client/src/remote.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"
#include "gemm/operand.h"

namespace gemm {

/// The library's own way into the public handles.
struct StoredAccess {
  static Client MakeClient(std::shared_ptr<Fleet> fleet) {
    return {std::in_place, std::move(fleet)};
  }

  static Fleet& FleetOf(const Client& client) { return *client.fleet_; }

  /// A view of all of it.
  static StoredMatrix Whole(const std::shared_ptr<RemoteMatrix>& remote) {
    return {remote, remote->spec(), PackedBytes("the matrix", remote->spec())};
  }

  /// A handle that deletes `id`, which is the session's.
  static StoredMatrix Own(std::shared_ptr<Session> session, std::string id, const ViewSpec& spec,
                          ArrayShape array_shape) {
    return Whole(std::make_shared<RemoteMatrix>(std::move(session), std::move(id), spec,
                                                std::move(array_shape)));
  }

  static Job MakeJob(std::shared_ptr<Session> session, const wire::HeldJob& held) {
    return Job(std::make_shared<RemoteJob>(std::move(session), held));
  }

  static RemoteMatrix& Remote(const StoredMatrix& matrix) {
    if (!matrix.remote_) Refuse("the StoredMatrix has been moved from");
    return *matrix.remote_;
  }

  /// The size of the whole matrix. Refuses a view of another type, calling it `name`.
  static int64_t CheckedBytes(std::string_view name, const StoredMatrix& matrix) {
    const ElementType type = Remote(matrix).spec().type;
    if (matrix.spec().type != type) {
      Refuse(name, ": the view's type is ", matrix.spec().type, ", but the stored matrix holds ",
             type);
    }
    return matrix.bytes_;
  }

  /// A packed matrix in `memory`, which has room for it.
  static Matrix Adopt(const ViewSpec& spec, std::shared_ptr<void> memory) {
    Matrix matrix;
    matrix.spec_ = PackedSpec(spec);
    matrix.bytes_ = {static_cast<std::byte*>(memory.get()),
                     static_cast<size_t>(PackedBytes("the matrix", spec))};
    matrix.owner_ = std::move(memory);
    return matrix;
  }

  static const std::variant<View, StoredMatrix>& Source(const Operand& operand) {
    return operand.source_;
  }
};

}  // namespace gemm
