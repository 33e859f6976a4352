// The protocol's messages and limits as plain values, so that most code needs no Protobuf header.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/matrix/region_range.h"
#include "common/matrix/runs.h"
#include "common/ops/product.h"
#include "common/ops/routine.h"
#include "common/ops/row_copy.h"
#include "common/ops/search.h"
#include "gemm/job_status.h"
#include "gemm/listing.h"

namespace gemm::wire {

/// Leaves room for the rest of a message within the 4 MiB that a stock gRPC client accepts.
inline constexpr int64_t kMaxInlineBytes = (4 * kMiB) - (64 * kKiB);
/// Twice that, so that a request somewhat over the inline limit gets our error and not gRPC's.
inline constexpr int64_t kMaxDataMessageBytes = 8 * kMiB;
/// For requests without matrix data, whose repeated fields grow many times over when parsed.
inline constexpr int64_t kMaxPlainMessageBytes = 256 * kKiB;
inline constexpr int64_t kChunkBytes = 256 * kKiB;

/// The most in a piece that goes in a message. More would hold up the calls on its connection.
inline constexpr int64_t kMessagePieceBytes = 1 * kMiB;
inline constexpr int kMaxMatricesPerCreate = 1024;
inline constexpr int kMaxPageSize = 1000;
/// Calls on one MultiplyStream that have not been answered. At this many the daemon stops reading.
inline constexpr int kMaxCallsPerStream = 65536;
inline constexpr std::chrono::seconds kMaxLinger{60};

/// Both ends ping this often, to notice a peer whose machine has gone.
inline constexpr std::chrono::milliseconds kKeepalive = std::chrono::seconds(30);

/// The header that carries a token, and what comes before the token in it.
inline constexpr const char* kTokenHeader = "authorization";
inline constexpr std::string_view kTokenScheme = "Bearer ";

struct OperandMessage {
  std::optional<ViewSpec> view{};
  std::optional<std::string> matrix_id{};
  std::optional<RegionRange> region{};
  bool lent = false;
  std::span<const std::byte> data{};  ///< If it is none of those. Borrowed.
};

struct ViewInRegion {
  RegionRange range;
  ViewSpec view;
};

struct OutputMessage {
  std::optional<std::string> matrix_id{};
  std::optional<std::string> name{};
  bool keep = false;
  ArrayShape array_shape{};
  std::optional<ViewInRegion> region{};
  bool lent = false;
  bool only_triangle = false;
};

/// A product, or else one of the three other operations.
struct JobMessage {
  std::vector<std::optional<OperandMessage>> inputs =
      std::vector<std::optional<OperandMessage>>(kInputs.size());
  ProductSettings settings{};
  std::optional<RoutineSettings> routine{};  ///< Neither this nor a row copy has an absent input.
  std::optional<SearchSettings> search{};
  std::optional<RowCopySettings> row_copy{};
  std::vector<OutputMessage> outputs = std::vector<OutputMessage>(1);  ///< A routine may have none.
  Priority priority = Priority::kNormal;
  std::optional<std::chrono::nanoseconds> timeout{};
  bool reproducible = false;

  bool is_product() const { return !routine && !search && !row_copy; }

  std::span<const std::string_view> input_names() const {
    if (routine) return InputNames(routine->routine);
    if (search) return kSearchInputNames;
    return row_copy ? kRowCopyInputNames : kInputNames;
  }

  /// What pieces call its matrices. A product's scales come after its result there.
  int NumberOfInput(size_t index) const {
    return static_cast<int>(is_product() && index >= kScaleA ? index + 1 : index);
  }
  int NumberOfOutput(size_t index) const {
    return static_cast<int>(is_product() ? kScaleA : kInputs.size() + index);
  }
};

inline int64_t InlineBytes(const JobMessage& job) {
  int64_t bytes = 0;
  for (const auto& operand : job.inputs) bytes += operand ? std::ssize(operand->data) : 0;
  return bytes;
}

/// A part of a matrix that a client has lent.
struct Piece {
  uint64_t number = 0;
  bool to_client = false;
  int matrix = 0;
  ByteRuns runs{};
  std::optional<int64_t> ring_offset{};
};

struct NewMatrix {
  ViewSpec view;
  bool single_use = false;
  std::string name{};
  ArrayShape array_shape{};
  bool shared = false;
  bool durable = false;
};

/// With a retry id after it, the id that releases that submission in DeleteMatrix.
inline constexpr std::string_view kReleasePrefix = "~";

/// What SubmitJob adds to a product.
struct Submission {
  std::string request_id{};
  std::string retry_id{};
  bool ends_with_session = false;
  bool durable = false;
};

/// The answer to HoldJob.
struct HeldJob {
  JobStatus job{};
  std::string hold_id{};
};

/// The answer to GetMatrix.
struct FoundMatrix {
  MatrixInfo info{};
  std::string matrix_id{};
  std::vector<ByteRange> missing{};
  std::string version{};
};

inline std::span<const std::byte> AsBytes(const std::string& data) {
  return std::as_bytes(std::span(data));
}

inline std::string AsString(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace gemm::wire
