// What the public handles stand for on the daemon, and when they free it.
#pragma once

#include <memory>
#include <string>
#include <variant>

#include "client/src/cluster/fleet.h"
#include "common/matrix/view_check.h"
#include "gemm/operand.h"

namespace gemm {

/// Ids that are deleted with this object, unless that is a forked child's copy.
class OwnedIds {
 public:
  explicit OwnedIds(std::shared_ptr<Session> session, std::vector<std::string> ids = {})
      : session_(std::move(session)), ids_(std::move(ids)) {}
  OwnedIds(const OwnedIds&) = delete;
  OwnedIds& operator=(const OwnedIds&) = delete;
  ~OwnedIds() { Reset(); }

  const std::shared_ptr<Session>& session() const { return session_; }
  const std::vector<std::string>& get() const { return ids_; }

  /// Deletes those that it has, and owns `ids`.
  void Reset(std::vector<std::string> ids = {}) {
    if (!ids_.empty() && made_in_ == ForkGeneration()) session_->Release(ids_);
    ids_ = std::move(ids);
  }

  /// Leaves them to another owner.
  std::vector<std::string> Take() { return std::exchange(ids_, {}); }

 private:
  const std::shared_ptr<Session> session_;
  const uint64_t made_in_ = ForkGeneration();
  std::vector<std::string> ids_;
};

/// A stored matrix or a job's result. `owned_id` is deleted with this object.
class RemoteMatrix {
 public:
  RemoteMatrix(std::shared_ptr<Session> session, std::string id, std::string owned_id,
               const ViewSpec& spec, ArrayShape array_shape)
      : id_(std::move(id)),
        spec_(spec),
        array_shape_(std::move(array_shape)),
        owned_(std::move(session), {std::move(owned_id)}) {}

  const std::shared_ptr<Session>& session() const { return owned_.session(); }
  const std::string& id() const { return id_; }
  const ViewSpec& spec() const { return spec_; }
  const ArrayShape& array_shape() const { return array_shape_; }

 private:
  const std::string id_;
  const ViewSpec spec_;
  const ArrayShape array_shape_;

 protected:
  OwnedIds owned_;
};

/// A job's id is also that of its result. What goes with this object is `held.hold_id`: a hold, or
/// until there is one, the id that releases the submission.
class RemoteJob : public RemoteMatrix {
 public:
  RemoteJob(std::shared_ptr<Session> session, const wire::HeldJob& held)
      : RemoteMatrix(std::move(session), held.job.id, held.hold_id, held.job.result,
                     held.job.array_shape),
        first_status_(held.job),
        held_(!held.hold_id.starts_with(wire::kReleasePrefix)) {}

  const JobStatus& first_status() const { return first_status_; }

  /// Makes the job outlast this client, unless the daemon no longer has it. Throws if the daemon
  /// cannot be told.
  void Hold();

 private:
  const JobStatus first_status_;
  std::atomic<bool> held_;
};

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
  static StoredMatrix Own(std::shared_ptr<Session> session, const std::string& id,
                          const ViewSpec& spec, ArrayShape array_shape) {
    return Whole(
        std::make_shared<RemoteMatrix>(std::move(session), id, id, spec, std::move(array_shape)));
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

  /// A packed matrix that fills `allocation`.
  static Matrix Adopt(const ViewSpec& spec, const std::shared_ptr<Allocation>& allocation) {
    Matrix matrix;
    matrix.spec_ = PackedSpec(spec);
    matrix.bytes_ = allocation->bytes();
    matrix.owner_ = allocation;
    return matrix;
  }

  static const std::variant<View, StoredMatrix>& Source(const Operand& operand) {
    return operand.source_;
  }
};

}  // namespace gemm
