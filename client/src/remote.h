// What the public handles stand for on the daemon, and when they free it.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/src/session.h"
#include "gemm/job_status.h"
#include "gemm/view.h"

namespace gemm {

/// Ids of matrices that are deleted with this object.
class Temporaries {
 public:
  explicit Temporaries(Session& session) : session_(session) {}
  Temporaries(const Temporaries&) = delete;
  Temporaries& operator=(const Temporaries&) = delete;
  ~Temporaries() {
    if (!ids_.empty()) session_.Release(std::move(ids_));
  }

  bool empty() const { return ids_.empty(); }
  void Add(const std::string& id) { ids_.push_back(id); }

  /// Leaves `id` to another owner.
  void Spare(const std::string& id) { std::erase(ids_, id); }

 private:
  Session& session_;
  std::vector<std::string> ids_;
};

/// A stored matrix or a job's result. Its id is deleted with this object, if the matrix has served
/// its purpose and nobody can ask for it again.
class RemoteMatrix {
 public:
  RemoteMatrix(std::shared_ptr<Session> session, std::string id, const ViewSpec& spec,
               ArrayShape array_shape)
      : session_(std::move(session)),
        id_(std::move(id)),
        spec_(spec),
        array_shape_(std::move(array_shape)) {}
  RemoteMatrix(const RemoteMatrix&) = delete;
  RemoteMatrix& operator=(const RemoteMatrix&) = delete;
  ~RemoteMatrix() {
    if (served_ && !findable_) session_->Release({id_});
  }

  Session& session() const { return *session_; }
  const std::shared_ptr<Session>& shared_session() const { return session_; }
  const std::string& id() const { return id_; }
  const ViewSpec& spec() const { return spec_; }
  const ArrayShape& array_shape() const { return array_shape_; }

  void MarkServed() { served_ = true; }
  void MarkFindable() { findable_ = true; }

 private:
  const std::shared_ptr<Session> session_;
  const std::string id_;
  const ViewSpec spec_;
  const ArrayShape array_shape_;
  std::atomic<bool> served_ = false;
  std::atomic<bool> findable_ = false;
};

/// A job's id is also that of its result.
class RemoteJob : public RemoteMatrix {
 public:
  RemoteJob(std::shared_ptr<Session> session, const JobStatus& status)
      : RemoteMatrix(std::move(session), status.id, status.result, status.array_shape),
        first_status_(status) {
    if (!status.name.empty()) MarkServed();
  }

  const JobStatus& first_status() const { return first_status_; }

 private:
  const JobStatus first_status_;
};

}  // namespace gemm
