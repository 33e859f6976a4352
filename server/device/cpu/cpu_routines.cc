#include "server/device/cpu/cpu_routines.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "common/matrix/type_rules.h"
#include "server/device/cpu/cpu_kernels.h"

// OpenBLAS has no header for most of LAPACK. All of the arguments are addresses.
// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming): they declare names.
#define GEMM_LAPACK(name, real, complex)                                                    \
  extern "C" void s##real##_(...), d##real##_(...), c##complex##_(...), z##complex##_(...); \
  constexpr std::array name = {s##real##_, d##real##_, c##complex##_, z##complex##_};

namespace gemm::lapack {
GEMM_LAPACK(kGemm, gemm, gemm)
GEMM_LAPACK(kSyrk, syrk, syrk)
GEMM_LAPACK(kHerk, syrk, herk)
GEMM_LAPACK(kSyr2k, syr2k, syr2k)
GEMM_LAPACK(kHer2k, syr2k, her2k)
GEMM_LAPACK(kSymm, symm, symm)
GEMM_LAPACK(kHemm, symm, hemm)
GEMM_LAPACK(kTrmm, trmm, trmm)
GEMM_LAPACK(kTrsm, trsm, trsm)
GEMM_LAPACK(kGetrf, getrf, getrf)
GEMM_LAPACK(kPotrf, potrf, potrf)
GEMM_LAPACK(kGeqrf, geqrf, geqrf)
GEMM_LAPACK(kOrgqr, orgqr, ungqr)
GEMM_LAPACK(kOrmqr, ormqr, unmqr)
GEMM_LAPACK(kSyevd, syevd, heevd)
GEMM_LAPACK(kGesdd, gesdd, gesdd)
}  // namespace gemm::lapack
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

namespace gemm {
namespace {

// One argument of a Fortran routine. A matrix is two of them: its address, and LeadingOf it.
class FortranArgument {
 public:
  FortranArgument(const void* address) : address_(address) {}
  FortranArgument(const Tile& tile) : address_(tile ? tile.first() : nullptr) {}
  FortranArgument(int64_t count) : count_(static_cast<blasint>(count)) {}
  FortranArgument(char letter) : count_(letter) {}
  FortranArgument(Triangle triangle) : count_(triangle == Triangle::kLower ? 'L' : 'U') {}
  FortranArgument(Side side) : count_(side == Side::kLeft ? 'L' : 'R') {}
  FortranArgument(Transpose transpose) : count_("NTC"[static_cast<int>(transpose)]) {}

  const void* address() const { return address_ != nullptr ? address_ : &count_; }

 private:
  const void* address_ = nullptr;
  blasint count_ = 0;
};

template <class... Arguments>
void CallFortran(const std::array<void (*)(...), 4>& forms, const Tile& of_type,
                 const Arguments&... arguments) {
  const ElementType type = of_type.view.type;
  const size_t form = (IsComplex(type) ? 2 : 0) + (RealType(type) == ElementType::kF64 ? 1 : 0);
  constexpr size_t kLength = 1;  // Of each letter, of which there are up to four.
  forms.at(form)(FortranArgument(arguments).address()..., kLength, kLength, kLength, kLength);
}

Tile TakeCounted(Workspace& space, ElementType type, int64_t count) {
  if (count > std::numeric_limits<blasint>::max()) {
    Fail(ErrorCode::kTooLarge, "LAPACK's workspace would have more elements than it can count");
  }
  return space.Take(type, count);
}

constexpr ElementType kFortranInteger =
    sizeof(blasint) == 4 ? ElementType::kI32 : ElementType::kI64;

// LAPACK's own answers overflow or are rounded down, so workspaces follow its documented sizes,
// with room for blocks of this width.
constexpr int64_t kPanel = 64;
constexpr int64_t kPanelFactor = (kPanel + 1) * kPanel;

class OpenBlasRoutines final : public RoutineLibrary {
 public:
  void Copy(const PartCopy& op) override { CopyPartOnCpu(op); }
  void Read(void* to, const Tile& from) override { std::memcpy(to, from.first(), from.bytes()); }
  void Write(const Tile& to, const void* from) override {
    std::memcpy(to.first(), from, to.bytes());
  }

  double Largest(const Tile& tile) override {
    const int64_t bytes = tile.bytes();
    const auto scan = [&]<class Real>(Real largest) -> double {
      for (const Real value :
           std::span(reinterpret_cast<Real*>(tile.first()), bytes / sizeof(Real))) {
        if (std::isnan(value)) return value;
        largest = std::max(largest, std::abs(value));
      }
      return largest;
    };
    return RealType(tile.view.type) == ElementType::kF32 ? scan(0.0F) : scan(0.0);
  }

  void MeasureColumns(ColumnMeasure measure, const Tile& to, const Tile& from) override {
    for (int64_t col = 0; col < ColsOf(from); ++col) {
      double sum = 0;
      for (int64_t row = 0; row < RowsOf(from); ++row) {
        sum = Merge(measure, sum, from, {0, row, col});
      }
      StoreElement(to.view.type, to.first(), col, sum);
    }
  }

  void Blas(const BlasCall& call) override {
    const auto& [routine, triangle, side, transpose_a, transpose_b, unit, alpha, a, b, beta, c] =
        call;
    const auto [first, second] = call.Factors();
    const void* const x = &first;
    const void* const y = &second;
    const int64_t m = RowsOf(c);
    const int64_t n = ColsOf(c);
    using enum Routine;
    if (routine == kSyrk || routine == kHerk) {
      CallFortran(routine == kSyrk ? lapack::kSyrk : lapack::kHerk, c, triangle, transpose_a, n,
                  call.k(), x, a, LeadingOf(a), y, c, LeadingOf(c));
    } else if (routine == kSyr2k || routine == kHer2k) {
      CallFortran(routine == kSyr2k ? lapack::kSyr2k : lapack::kHer2k, c, triangle, transpose_a, n,
                  call.k(), x, a, LeadingOf(a), b, LeadingOf(b), y, c, LeadingOf(c));
    } else if (routine == kSymm || routine == kHemm) {
      CallFortran(routine == kSymm ? lapack::kSymm : lapack::kHemm, c, side, triangle, m, n, x, a,
                  LeadingOf(a), b, LeadingOf(b), y, c, LeadingOf(c));
    } else if (routine == kTrmm || routine == kTrsm) {
      CallFortran(routine == kTrmm ? lapack::kTrmm : lapack::kTrsm, c, side, triangle, transpose_a,
                  unit ? 'U' : 'N', m, n, x, a, LeadingOf(a), c, LeadingOf(c));
    } else {
      CallFortran(lapack::kGemm, c, transpose_a, transpose_b, m, n, call.k(), x, a, LeadingOf(a), b,
                  LeadingOf(b), y, c, LeadingOf(c));
    }
  }

  // As getrs, but with pivots of 64 bits.
  void Getrs(Transpose transpose, const Tile& lu, const Tile& pivots, const Tile& b) override {
    const bool plain = transpose == Transpose::kNone;
    if (plain) Interchange(pivots, b, true);
    for (const bool lower : {plain, !plain}) {
      Blas({.routine = Routine::kTrsm,
            .triangle = lower ? Triangle::kLower : Triangle::kUpper,
            .transpose_a = transpose,
            .unit_diagonal = lower,
            .a = lu,
            .c = b});
    }
    if (!plain) Interchange(pivots, b, false);
  }

  int64_t Getrf(const Tile& a, const Tile& pivots, Workspace space) override {
    const Tile narrow = space.Take(kFortranInteger, RowsOf(pivots));
    if (space.rehearsing()) return 0;
    const int64_t info = Lapack(lapack::kGetrf, a, RowsOf(a), ColsOf(a), a, LeadingOf(a), narrow);
    Copy({pivots, narrow});
    return info;
  }

  int64_t Potrf(Triangle triangle, const Tile& a, Workspace space) override {
    return space.rehearsing() ? 0 : Lapack(lapack::kPotrf, a, triangle, RowsOf(a), a, LeadingOf(a));
  }

  void Geqrf(const Tile& a, const Tile& tau, Workspace space) override {
    const Tile work = TakePanel(space, a, ColsOf(a));
    if (space.rehearsing()) return;
    Lapack(lapack::kGeqrf, a, RowsOf(a), ColsOf(a), a, LeadingOf(a), tau, work, RowsOf(work));
  }

  void Orgqr(const Tile& a, const Tile& tau, Workspace space) override {
    const Tile work = TakePanel(space, a, ColsOf(a));
    if (space.rehearsing()) return;
    Lapack(lapack::kOrgqr, a, RowsOf(a), ColsOf(a), RowsOf(tau), a, LeadingOf(a), tau, work,
           RowsOf(work));
  }

  void Ormqr(Side side, Transpose transpose, const Tile& a, const Tile& tau, const Tile& c,
             Workspace space) override {
    const Tile work = TakePanel(space, c, side == Side::kLeft ? ColsOf(c) : RowsOf(c));
    if (space.rehearsing()) return;
    Lapack(lapack::kOrmqr, a, side, transpose, RowsOf(c), ColsOf(c), RowsOf(tau), a, LeadingOf(a),
           tau, c, LeadingOf(c), work, RowsOf(work));
  }

  int64_t Syevd(bool vectors, Triangle triangle, const Tile& a, const Tile& values,
                Workspace space) override {
    const int64_t n = RowsOf(a);
    const ElementType type = a.view.type;
    const int64_t squares = vectors ? n * n : 0;
    const int64_t lines = (kPanel * n) + kPanelFactor;
    const Tile work = TakeCounted(space, type, ((IsComplex(type) ? 1 : 2) * squares) + lines);
    const Tile reals =
        TakeCounted(space, RealType(type), IsComplex(type) ? (2 * squares) + lines : 0);
    const Tile integers = space.Take(kFortranInteger, (5 * n) + 3);
    if (space.rehearsing()) return 0;
    const auto call = [&](const auto&... more) {
      return Lapack(lapack::kSyevd, a, vectors ? 'V' : 'N', triangle, n, a, LeadingOf(a), values,
                    work, RowsOf(work), more..., integers, RowsOf(integers));
    };
    return IsComplex(type) ? call(reals, RowsOf(reals)) : call();
  }

  int64_t Svd(bool vectors, const Tile& a, const Tile& u, const Tile& values, const Tile& vt,
              Workspace space) override {
    const int64_t n = RowsOf(a);
    const ElementType type = a.view.type;
    const int64_t squares = vectors ? n * n : 0;
    const int64_t lines = (2 * kPanel * n) + kPanelFactor;
    const Tile work = TakeCounted(space, type, ((IsComplex(type) ? 1 : 4) * squares) + lines);
    const Tile reals =
        TakeCounted(space, RealType(type), IsComplex(type) ? (5 * squares) + lines : 0);
    const Tile integers = space.Take(kFortranInteger, 8 * n);
    if (space.rehearsing()) return 0;
    const auto call = [&](const auto&... more) {
      return Lapack(lapack::kGesdd, a, vectors ? 'A' : 'N', n, n, a, n, values, u, n, vt, n, work,
                    RowsOf(work), more..., integers);
    };
    return IsComplex(type) ? call(reals) : call();
  }

 private:
  template <class... Arguments>
  static int64_t Lapack(const std::array<void (*)(...), 4>& forms, const Arguments&... arguments) {
    blasint info = 0;
    CallFortran(forms, arguments..., static_cast<const void*>(&info));
    if (info < 0) Fail(ErrorCode::kInternal, "LAPACK refused its argument number ", -info);
    return info;
  }

  // A matrix with very many lines gets narrower blocks.
  static Tile TakePanel(Workspace& space, const Tile& matrix, int64_t lines) {
    const int64_t wanted = std::min({kPanel * lines, matrix.view.shape.elements(), kGiB});
    return TakeCounted(space, matrix.view.type, std::max(wanted, lines) + kPanelFactor);
  }

  static void Interchange(const Tile& pivots, const Tile& b, bool forwards) {
    const auto* const targets = reinterpret_cast<const int64_t*>(pivots.first());
    VisitSumType(b.view.type, [&]<class Value>(Value) {
      for (int64_t col = 0; col < ColsOf(b); ++col) {
        Value* const column = reinterpret_cast<Value*>(b.first()) + (col * LeadingOf(b));
        for (int64_t i = 0; i < RowsOf(b); ++i) {
          const int64_t row = forwards ? i : RowsOf(b) - 1 - i;
          std::swap(column[row], column[targets[row] - 1]);
        }
      }
    });
  }
};

}  // namespace

RoutineLibrary& CpuRoutines() {
  static OpenBlasRoutines library;
  return library;
}

}  // namespace gemm
