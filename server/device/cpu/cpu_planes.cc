#include "server/device/cpu/cpu_planes.h"

#include <cstring>
#include <vector>

#include "server/device/planes.h"

namespace gemm {
namespace {

// As much of k as tensor cores sum by themselves.
constexpr int64_t kRunOfK = 32;

// Holds a run of products of parts exactly, or nearly so.
template <class Value>
using RunSum = std::conditional_t<std::is_same_v<Value, float>, double, Value>;

// The parts of one matrix, each with its weight: by rows, then along k, then by planes.
template <class Value>
std::vector<Value> ReadParts(const RealPlanes<Value>& planes, int64_t batch) {
  constexpr int kPlanes = Parts<Value>::kCount;
  Chunk<Value> chunk;
  std::vector<Value> parts(planes.chunks.rows * planes.chunks.cols * chunk.size() * kPlanes);
  for (int64_t i = 0; i < planes.chunks.rows * planes.chunks.cols; ++i) {
    const Shape at{batch, i / planes.chunks.cols, i % planes.chunks.cols};
    for (int plane = 0; plane < kPlanes; ++plane) {
      std::memcpy(chunk.data(), planes.ChunkAt(at, plane), kChunkBytes);
      for (size_t j = 0; j < chunk.size(); ++j) {
        Value& part = parts[(((i * chunk.size()) + j) * kPlanes) + plane];
        if constexpr (std::is_same_v<Value, float>) {
          part = static_cast<float>(BF16::FromBits(chunk[j]));
        } else {
          part = Value{chunk[j]} << 8 * plane;
        }
      }
    }
  }
  return parts;
}

template <class Value>
Value SumOfPairs(const Value* a, const Value* b, int64_t k) {
  constexpr int kPlanes = Parts<Value>::kCount;
  Value sum = 0;
  for (int64_t first = 0; first < k; first += kRunOfK) {
    RunSum<Value> run = 0;
    for (int64_t i = first * kPlanes; i < (first + kRunOfK) * kPlanes; i += kPlanes) {
      RunSum<Value> of_b = 0;  // All that pair with the next plane of A.
      for (int plane = 0; plane < kPlanes; ++plane) {
        of_b += b[i + plane];
        run += a[i + kPlanes - 1 - plane] * of_b;
      }
    }
    sum += static_cast<Value>(run);
  }
  return sum;
}

}  // namespace

bool SplitOnCpu(const SplitPlanes& op) {
  return VisitSplitType(op.type, [&]<class Value>(Value) {
    const RealPlanes<Value> to(op.to, op.type, op.of_b);
    bool exact = true;
    for (Shape at; at.batch < to.chunks.batch; ++at.batch) {
      for (at.rows = 0; at.rows < to.chunks.rows; ++at.rows) {
        for (at.cols = 0; at.cols < to.chunks.cols; ++at.cols) exact &= SplitChunk(op, to, at);
      }
    }
    return exact;
  });
}

void MultiplyPlanesOnCpu(const Multiply& op) {
  const ElementType type = op.d.view.type;
  const Tile d = RealResult(op.d);
  const int64_t k = op.a.view.shape.cols * RealColumns(type);
  VisitSplitType(type, [&]<class Value>(Value) {
    const int64_t row_length = k * Parts<Value>::kCount;
    for (Shape at; at.batch < d.view.shape.batch; ++at.batch) {
      const auto a = ReadParts<Value>({op.a, type, false}, at.batch);
      const auto bt = ReadParts<Value>({op.b.Transposed(), type, true}, at.batch);
      for (at.rows = 0; at.rows < d.view.shape.rows; ++at.rows) {
        for (at.cols = 0; at.cols < d.view.shape.cols; ++at.cols) {
          const Value sum = ScalarAs<Value>(op.alpha) *
                            SumOfPairs(&a[at.rows * row_length], &bt[at.cols * row_length], k);
          Value& element = reinterpret_cast<Value*>(d.base)[d.view.Index(at)];
          element = op.accumulate ? element + sum : sum;
        }
      }
    }
  });
}

}  // namespace gemm
