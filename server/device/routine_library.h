// The few calls of the BLAS and LAPACK that a device supplies. routines.h builds all others on
// them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "server/device/device.h"
#include "server/device/part_copy.h"

namespace gemm {

/// Hands out device memory. What is taken from a copy is free again when that copy goes.
class Workspace {
 public:
  /// With no memory it is a rehearsal: nothing may be computed, and `peak` learns what is needed.
  Workspace(std::byte* memory, int64_t bytes, int64_t& peak)
      : memory_(memory), bytes_(bytes), peak_(&peak) {}

  bool rehearsing() const { return memory_ == nullptr; }

  /// Packed and column-major. In a rehearsal it is absent.
  Tile Take(ElementType type, int64_t rows, int64_t cols = 1) {
    const int64_t offset = used_;
    used_ += RoundUp(rows * cols * SizeOf(type), Allocator::kAlignment);
    *peak_ = std::max(*peak_, used_);
    const Strided view = Strided::Packed(type, {1, rows, cols}, Layout::kColMajor);
    if (rehearsing()) return {nullptr, view};
    if (used_ > bytes_) Fail(ErrorCode::kInternal, "a routine needs more than it rehearsed with");
    return {memory_ + offset, view};
  }

 private:
  std::byte* memory_;
  int64_t bytes_;
  int64_t* peak_;
  int64_t used_ = 0;
};

/// A call of the level-3 BLAS. kGemmt stands for gemm. kTrmm and kTrsm overwrite `c`, and have no
/// `b`. On real numbers, nothing is Hermitian or conjugated.
struct BlasCall {
  Routine routine;
  Triangle triangle = Triangle::kLower;
  Side side = Side::kLeft;
  Transpose transpose_a = Transpose::kNone;
  Transpose transpose_b = Transpose::kNone;
  bool unit_diagonal = false;
  Scalar alpha = 1;
  Tile a;
  Tile b{};
  Scalar beta = 0;
  Tile c;

  int64_t k() const {
    return transpose_a == Transpose::kNone ? a.view.shape.cols : a.view.shape.rows;
  }

  /// alpha and beta, each beginning with its value in C's type. A real one may be read from there.
  std::array<Complex<double>, 2> Factors() const {
    std::array<Complex<double>, 2> factors{};
    for (size_t i = 0; i < factors.size(); ++i) {
      StoreElement(c.view.type, reinterpret_cast<std::byte*>(&factors.at(i)), 0,
                   ScalarAs<Complex<double>>(i == 0 ? alpha : beta));
    }
    return factors;
  }
};

/// Tiles are column-major, on the device, and not empty. Pivots are i64. Calls take effect in their
/// order, and throw if the device fails. Those that take a Workspace must also rehearse, and the
/// others are not made in a rehearsal. For one thread at a time.
class RoutineLibrary {
 public:
  virtual ~RoutineLibrary() = default;

  virtual void Copy(const PartCopy& op) = 0;

  /// These three take packed tiles, and wait for the device.
  virtual void Read(void* to, const Tile& from) = 0;
  virtual void Write(const Tile& to, const void* from) = 0;
  /// The largest magnitude of a real or an imaginary part. It is NaN if any is.
  virtual double Largest(const Tile& tile) = 0;

  /// `to` is a packed vector.
  virtual void MeasureColumns(ColumnMeasure measure, const Tile& to, const Tile& from) = 0;
  virtual void Blas(const BlasCall& call) = 0;
  virtual void Getrs(Transpose transpose, const Tile& lu, const Tile& pivots, const Tile& b) = 0;

  /// Those with a result give LAPACK's info.
  virtual int64_t Getrf(const Tile& a, const Tile& pivots, Workspace space) = 0;
  virtual int64_t Potrf(Triangle triangle, const Tile& a, Workspace space) = 0;
  virtual void Geqrf(const Tile& a, const Tile& tau, Workspace space) = 0;
  virtual void Orgqr(const Tile& a, const Tile& tau, Workspace space) = 0;
  virtual void Ormqr(Side side, Transpose transpose, const Tile& a, const Tile& tau, const Tile& c,
                     Workspace space) = 0;
  virtual int64_t Syevd(bool vectors, Triangle triangle, const Tile& a, const Tile& values,
                        Workspace space) = 0;
  /// `a` is square and packed, and is destroyed. Without `vectors`, `u` and `vt` are not used.
  virtual int64_t Svd(bool vectors, const Tile& a, const Tile& u, const Tile& values,
                      const Tile& vt, Workspace space) = 0;
};

inline int64_t RowsOf(const Tile& tile) { return tile.view.shape.rows; }
inline int64_t ColsOf(const Tile& tile) { return tile.view.shape.cols; }
inline int64_t LeadingOf(const Tile& tile) { return std::max(tile.view.col_stride, RowsOf(tile)); }

}  // namespace gemm
