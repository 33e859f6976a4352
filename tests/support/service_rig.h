#pragma once

#include <future>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "server/frontend/frontend.h"
#include "tests/support/fake_clock.h"
#include "tests/support/ints.h"
#include "tests/support/rig.h"

namespace gemm::test {

inline constexpr const char* kCaller = "one";

/// A reply, and what it will bring.
template <class T>
struct Expected {
  Reply<T> reply() const {
    return {[to = promise](T value) { to->set_value(std::move(value)); },
            [to = promise](const Error& error) { to->set_value(error); }};
  }

  /// Waits. Throws the call's Error.
  T Get() {
    std::variant<T, Error> outcome = future.get();
    // A copy of the text, since ThreadSanitizer cannot see how an exception shares it.
    if (const auto* error = std::get_if<Error>(&outcome)) throw Error(error->code(), error->what());
    return std::get<T>(std::move(outcome));
  }

  std::shared_ptr<std::promise<std::variant<T, Error>>> promise =
      std::make_shared<std::promise<std::variant<T, Error>>>();
  std::future<std::variant<T, Error>> future = promise->get_future();
};

/// Throws the first of their failures.
void Await(Receipts receipts);

/// The whole daemon but for gRPC, in this process and on a fake clock. Its calls block.
class ServiceRig {
 public:
  /// Data that goes inline, or a reference to a stored matrix.
  using Source = std::variant<Ints, std::string>;

  static constexpr Duration kTimeToLive = std::chrono::hours(1);

  explicit ServiceRig(const RigOptions& options = {}, const DiskOptions& disk = {});

  TestDevice& device(size_t index = 0) {
    return dynamic_cast<TestDevice&>(*backend_.devices.at(index));
  }
  FakeClock& clock() { return clock_; }
  Frontend& frontend() { return frontend_; }

  /// The call for `a` times `b`, with `settings` for all else.
  static IncomingJob Call(Source a, Source b, wire::JobMessage settings = {},
                          const std::string& caller = kCaller);

  /// These return an id.
  std::string Submit(Source a, Source b, wire::JobMessage settings = {},
                     const std::string& caller = kCaller);
  std::string SubmitDurably(Source a, Source b, wire::JobMessage settings = {},
                            const std::string& request_id = "");
  std::string Create(const Ints& like, const std::string& name, const Owner& owner);
  std::string Put(const Ints& matrix, const Owner& owner = {kCaller, ""});

  /// The name is all that keeps it. Returns the id that it had.
  std::string PutAs(const std::string& name, const Ints& matrix,
                    const std::string& caller = kCaller);

  bool Delete(const std::string& reference, const std::string& caller = kCaller);
  JobStatus Wait(const std::string& id, const std::string& caller = kCaller);
  JobStatus Cancel(const std::string& id, const std::string& caller = kCaller);
  Ints Read(const std::string& reference, const std::string& caller = kCaller);
  MatrixInfo Info(const std::string& reference);

  /// Reads a job's result, and deletes it.
  Ints Collect(const std::string& id, const std::string& caller = kCaller);

  /// Whether all jobs end and all memory comes back, on the host and the devices.
  bool Empties();

 private:
  Backend backend_;
  FakeClock clock_;
  Frontend frontend_;
};

}  // namespace gemm::test
