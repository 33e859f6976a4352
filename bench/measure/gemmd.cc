// gemmd, as one client sees it.
#include <algorithm>
#include <cstring>
#include <optional>
#include <set>

#include "bench/harness.h"
#include "bench/measure/kernel_clock.h"
#include "bench/measure/subjects.h"
#include "client/cli/transport_name.h"
#include "common/base/text.h"
#include "common/matrix/element.h"

namespace gemm::bench {
namespace {

// `run` takes the options for its product.
template <class Run>
Measurements RepeatWithReport(const Trial& trial, Run run) {
  Report report;
  const MultiplyOptions options{.report = &report};
  std::set<std::string> transports;
  Measurement measurement = trial.Repeat([&] {
    const double time = run(options);
    transports.emplace(TransportName(report.transport));
    return time;
  });
  measurement.transport = NameTransports(transports);
  return {measurement};
}

double MultiplyAndCheck(const Trial& trial, const Client& client, const MultiplyOptions& options) {
  Matrix result;
  const double time = Milliseconds([&] { result = client.Multiply(trial.a, trial.b, options); });
  trial.check.CheckAndSpoil(result.view().bytes());
  return time;
}

Measurements TimeInto(const Trial& trial, const Client& client, const MutableView& out,
                      const Operand& a, const Operand& b) {
  return RepeatWithReport(trial, [&](const MultiplyOptions& options) {
    const double time = Milliseconds([&] { client.MultiplyInto(out, a, b, options); });
    trial.check.CheckAndSpoil(out.bytes());
    return time;
  });
}

// `time` calls a function that multiplies stored operands, and returns its Report. After the first,
// `burst` products follow each other before they are checked.
template <class Time>
Measurements RepeatStored(const Trial& trial, const Client& client, size_t burst, Time time,
                          MultiplyOptions options = {}) {
  const StoredMatrix a = client.Put(trial.a);
  const StoredMatrix b = client.Put(trial.b);
  Matrix one({.type = trial.check.result().type, .rows = 1, .cols = 1});
  StoreElement(one.type(), one.view().bytes().data(), 0, 1);
  std::vector<double> times;
  const auto run = [&](size_t count) {
    std::vector<StoredMatrix> results;
    while (results.size() < count) {
      times.push_back(time([&] {
        Report report;
        options.report = &report;
        results.push_back(client.MultiplyAndKeep(a, b, options));
        return report;
      }));
    }
    for (const StoredMatrix& result : results) {
      // A product with 1 fetches the spots, and leaves the rest on the device.
      const Matrix spots = client.Multiply(result.Viewed(trial.check.spots()), one);
      trial.check.CheckSpots(spots.view().bytes());
    }
    // The next results get the same memory, which must not hold the answer already.
    results.clear();
    while (results.size() < burst) results.push_back(client.MultiplyAndKeep(a, b, {.alpha = 0}));
  };
  size_t taken = 0;
  return {trial.Repeat([&] {
    if (taken == times.size()) run(taken == 0 ? 1 : burst);
    return times[taken++];
  })};
}

Matrix AllocateCopy(const Client& client, const View& view) {
  Matrix matrix = client.Allocate(view.spec());
  std::ranges::copy(view.bytes(), matrix.view().bytes().begin());
  return matrix;
}

}  // namespace

Daemons::Running::Running(const std::string& address, const std::string& backend, bool splits_f32)
    : process(
          StartDaemon(address, {"--backend", backend, "--split-f32", splits_f32 ? "on" : "off"})),
      client(process.address().ToString()) {
  client.Info();
}

const Daemons::Running& Daemons::Local() {
  if (!local_) local_ = std::make_unique<Running>(PrivateAddress(), backend_);
  return *local_;
}

const Daemons::Running& Daemons::OverTcp() {
  if (!over_tcp_) over_tcp_ = std::make_unique<Running>("127.0.0.1:0", backend_);
  return *over_tcp_;
}

const Daemons::Running& Daemons::Unsplit() {
  if (!unsplit_) unsplit_ = std::make_unique<Running>(PrivateAddress(), backend_, false);
  return *unsplit_;
}

DaemonProcess Daemons::StartUnused() const {
  return StartDaemon(PrivateAddress(), {"--backend", backend_});
}

Measurements TimeMultiplyOnce(const Trial& trial, const Client& client) {
  Report report;
  const double time = MultiplyAndCheck(trial, client, {.report = &report});
  return {{.transport = std::string(TransportName(report.transport)),
           .first_ms = time,
           .times_ms = {time}}};
}

Measurements TimeMultiply(const Trial& trial, const Client& client) {
  return RepeatWithReport(trial, [&](const MultiplyOptions& options) {
    return MultiplyAndCheck(trial, client, options);
  });
}

Measurements TimeMultiplyInto(const Trial& trial, const Client& client) {
  std::vector<std::byte> out(trial.result_bytes());
  return TimeInto(trial, client, {out, trial.check.result()}, trial.a, trial.b);
}

Measurements TimeAllocated(const Trial& trial, const Client& client) {
  const Matrix a = AllocateCopy(client, trial.a);
  const Matrix b = AllocateCopy(client, trial.b);
  Matrix out = client.Allocate(trial.check.result());
  return TimeInto(trial, client, out.view(), a, b);
}

Measurements TimePut(const Trial& trial, const Client& client) {
  // Each run starts further into the operands, so that reused memory does not hold its bytes
  // already.
  constexpr size_t kShift = 64;
  size_t offset = 0;
  return {trial.Repeat([&] {
    const std::span sent = trial.operands.subspan(offset, trial.a.bytes().size());
    offset = (offset + kShift) % trial.b.bytes().size();
    const View view(sent, trial.a.spec());
    std::optional<StoredMatrix> stored;
    const double time = Milliseconds([&] { stored = client.Put(view); });
    const Matrix fetched = client.Get(*stored);
    const std::span<const std::byte> bytes = fetched.view().bytes();
    if (bytes.size() != sent.size() || std::memcmp(bytes.data(), sent.data(), sent.size()) != 0) {
      Fail(ErrorCode::kInternal, "the bytes that came back are wrong");
    }
    return time;
  })};
}

Measurements TimeStored(const Trial& trial, const Client& client) {
  return RepeatStored(trial, client, 1, [](const auto& multiply) {
    const Report report = multiply();
    if (report.timings.computing.count() <= 0) {
      Fail(ErrorCode::kInternal, "the daemon reported no time for computing");
    }
    return std::chrono::duration<double, std::milli>(report.timings.computing).count();
  });
}

Measurements TimeStoredCall(const Trial& trial, const Client& client) {
  return RepeatStored(trial, client, 8,
                      [](const auto& multiply) { return Milliseconds(multiply); });
}

Measurements TimeScaledCall(const Trial& trial, const Client& client) {
  const auto stored = [&](int64_t rows, int64_t cols, float value) {
    Matrix scale({.type = ElementType::kF32, .rows = rows, .cols = cols});
    for (int64_t i = 0; i < rows * cols; ++i) {
      StoreElement(scale.type(), scale.view().bytes().data(), i, value);
    }
    return client.Put(scale);
  };
  // alpha undoes them, so that the usual check holds.
  const ViewSpec d = trial.check.result();
  return RepeatStored(
      trial, client, 8, [](const auto& multiply) { return Milliseconds(multiply); },
      {.alpha = 0.125, .scale_a = stored(d.rows, 1, 2), .scale_b = stored(1, d.cols, 4)});
}

Measurements TimeStoredKernels(const Trial& trial, const Daemons::Running& daemon) {
  return RepeatStored(trial, daemon.client, 1, [&](const auto& multiply) {
    return KernelMilliseconds(daemon.process.pid(), multiply);
  });
}

}  // namespace gemm::bench
