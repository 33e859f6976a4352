// The calls that make a new matrix of rows. One request takes only so many matrices and indices.
#include <algorithm>
#include <utility>

#include "client/src/call/job_call.h"
#include "common/matrix/labels.h"
#include "gemm/client.h"

namespace gemm {
namespace {

ViewSpec SpecOfOperand(const Operand& operand) {
  return std::visit([](const auto& source) { return source.spec(); },
                    StoredAccess::Source(operand));
}

// A vector grows as a column.
StoredMatrix RowsOf(std::string_view name, const StoredMatrix& named) {
  const ArrayShape& shape = named.array_shape();
  const ViewSpec& spec = named.spec();
  if (shape && shape->size() == 1) return named.Viewed({spec.type, shape->front(), 1});
  if (spec.batch != 1 || (shape && *shape != std::vector{spec.rows, spec.cols})) {
    Refuse(Quote(name), " must be a matrix or a vector, for rows to be appended to it");
  }
  return named;
}

}  // namespace

StoredMatrix Client::TakeRows(const Operand& matrix, std::span<const int64_t> indices,
                              const RowsOptions& options) const {
  const auto take = [&](std::span<const int64_t> some, const RowsOptions& own) {
    return JobCall({&matrix, 1}, {std::vector(some.begin(), some.end())}, own)
        .Keep(*fleet_)
        .front();
  };
  if (std::ssize(indices) <= kMostIndices) return take(indices, options);
  std::vector<Operand> parts;
  for (size_t done = 0; done < indices.size(); done += kMostIndices) {
    parts.emplace_back(
        take(indices.subspan(done, std::min<size_t>(kMostIndices, indices.size() - done)), {}));
  }
  return Concatenate(std::move(parts), options);
}

StoredMatrix Client::Concatenate(std::vector<Operand> matrices, const RowsOptions& options) const {
  constexpr size_t kAtOnce = kRowCopyInputNames.size();
  if (matrices.empty()) Refuse("there are no matrices to concatenate");
  for (size_t i = 0; i < matrices.size(); ++i) {
    CheckStackable(SpecOfOperand(matrices.front()), SpecOfOperand(matrices[i]), i);
  }
  while (matrices.size() > kAtOnce) {
    std::vector<Operand> fewer;
    for (size_t done = 0; done < matrices.size(); done += kAtOnce) {
      const auto some =
          std::span(matrices).subspan(done, std::min(kAtOnce, matrices.size() - done));
      const auto is_local = [](const Operand& one) {
        return std::holds_alternative<View>(StoredAccess::Source(one));
      };
      // With several servers, local ones alone could go to another than the rest.
      const JobCall call(some, {}, {});
      if (std::ranges::all_of(some, is_local)) {
        fewer.emplace_back(call.Fetch(*fleet_).front());
      } else {
        fewer.emplace_back(call.Keep(*fleet_).front());
      }
    }
    matrices = std::move(fewer);
  }
  return JobCall(matrices, {}, options).Keep(*fleet_).front();
}

StoredMatrix Client::Append(std::string_view name, const Operand& rows) const {
  CheckName(name);
  // The rows go to the name's server first. Once the name has moved, nobody waits for this process.
  const StoredMatrix added = [&] {
    const StoredMatrix old = RowsOf(name, Find(name));
    return Concatenate({old.Block(0, 0, 0, old.spec().cols), rows});
  }();
  constexpr int kMostAttempts = 1000;  // One that is repeated has lost to another append.
  for (int attempt = 1;; ++attempt) {
    const StoredMatrix old = Find(name);
    const std::array<Operand, 2> both = {RowsOf(name, old), added};
    RowsOptions options{.name = std::string(name)};
    if (const ArrayShape& shape = old.array_shape(); shape && shape->size() == 1) {
      options.array_shape = {{shape->front() + added.spec().rows}};
    }
    try {
      return JobCall(both, {.appends = true}, options).Keep(*fleet_).front();
    } catch (const Error& error) {
      const bool lost =
          error.code() == ErrorCode::kNotFound || error.code() == ErrorCode::kDependencyFailed;
      if (!lost || attempt == kMostAttempts) throw;
    }
  }
}

}  // namespace gemm
