#include "client/blas/description.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/ops/routine_flops.h"

namespace gemm::blas {
namespace {

using enum Role;

// So that the formulas for workspaces cannot overflow. No device holds such a matrix.
int64_t Capped(int64_t extent) { return std::clamp<int64_t>(extent, 0, int64_t{1} << 28); }

Transpose TransposeOf(char letter) {
  if (letter == 'N') return Transpose::kNone;
  return letter == 'T' ? Transpose::kTranspose : Transpose::kConjugateTranspose;
}

class Describer {
 public:
  Describer(Arguments& arguments, Description& description)
      : arguments_(arguments),
        description_(description),
        call_(description.call),
        in_(call_.inputs),
        out_(call_.outputs),
        is_complex_(arguments.form().is_complex()) {}

  void Run() {
    call_.routine = arguments_.form().routine();
    call_.type = arguments_.form().type();
    if (arguments_.is_row_major()) TransposeTheCall();
    ReadOptions();
    m_ = Extent(kM);
    n_ = Extent(kN);
    k_ = Extent(kK);
    arguments_.form().is_lapack() ? DescribeLapack() : DescribeBlas();
    call_.flops =
        call_.routine
            ? FlopsOf(*call_.routine, {in_[0].rows, in_[0].cols, other_.rows, other_.cols})
            : 2 * static_cast<double>(m_) * static_cast<double>(n_) * static_cast<double>(k_);
    if (is_complex_) call_.flops *= 4;
  }

 private:
  using enum Routine;

  bool Has(Role role) const { return arguments_.Has(role); }
  bool IsHermitian() const { return call_.routine == kHerk || call_.routine == kHer2k; }
  bool IsRankUpdate() const { return Has(kBeta) && Has(kTrans) && !Has(kTransB); }

  // A row-major matrix is its column-major transpose. ReadOptions does the rest.
  void TransposeTheCall() {
    if (Has(kM)) arguments_.Swap(kM, kN);
    if (Has(kTransB)) {
      arguments_.Swap(kTrans, kTransB);
      arguments_.Swap(kA, kB);
      arguments_.Swap(kLda, kLdb);
    }
    call_.conjugate_alpha = call_.routine == kHer2k;
  }

  void ReadOptions() {
    const bool turned = arguments_.is_row_major();
    if (Has(kUplo) && (arguments_.Letter(kUplo, "UL") == 'U') != turned) {
      call_.triangle = Triangle::kUpper;
    }
    if (Has(kSide) && (arguments_.Letter(kSide, "LR") == 'R') != turned) call_.side = Side::kRight;
    call_.unit_diagonal = Has(kDiag) && arguments_.Letter(kDiag, "NU") == 'U';
    if (Has(kTransB)) call_.transpose_b = TransposeOf(arguments_.Letter(kTransB, "NTC"));
    if (Has(kTrans)) {
      const bool reflects = call_.routine == kOrmqr;
      std::string_view letters = "NTC";
      if (reflects || (is_complex_ && IsRankUpdate())) {
        letters = IsHermitian() || (reflects && is_complex_) ? "NC" : "NT";
      }
      const char letter = arguments_.Letter(kTrans, letters);
      const char opposite = letter == 'N' ? letters[1] : 'N';
      call_.transpose_a = TransposeOf(turned && IsRankUpdate() ? opposite : letter);
    }
    if (Has(kAlpha)) call_.alpha = arguments_.Factor(kAlpha);
    if (Has(kBeta)) call_.beta = arguments_.Factor(kBeta);
    if (Has(kInfo)) call_.info = Integers(kInfo, 1);
  }

  int64_t Extent(Role role) {
    const int64_t extent = Has(role) ? arguments_.Integer(role) : 0;
    arguments_.Require(extent >= 0, role);
    return std::max<int64_t>(extent, 0);
  }

  // Its leading dimension has the next role.
  Array Matrix(Role role, int64_t rows, int64_t cols, Part part = {}) {
    const auto leading_role = static_cast<Role>(static_cast<int>(role) + 1);
    const int64_t leading = arguments_.Integer(leading_role);
    arguments_.Require(leading >= std::max<int64_t>(rows, 1), leading_role);
    return {arguments_.Address(role), call_.type, rows, cols, leading, part};
  }

  // One that is `rows` by `cols` once it has been transposed as the call says.
  Array Factor(Role role, Transpose transpose, int64_t rows, int64_t cols) {
    const bool plain = transpose == Transpose::kNone;
    return Matrix(role, plain ? rows : cols, plain ? cols : rows);
  }

  Array Vector(Role role, ElementType type, int64_t length) const {
    return {arguments_.Address(role), type, length, 1, std::max<int64_t>(length, 1)};
  }
  Array Reals(Role role, int64_t length) const {
    return Vector(role, arguments_.form().real_type(), length);
  }
  Array Integers(Role role, int64_t length) const {
    return Vector(role, arguments_.integer_type(), length);
  }

  Part Half() const {
    return Part::Of(call_.triangle,
                    call_.unit_diagonal ? Part::Diagonal::kUnit : Part::Diagonal::kAny);
  }

  void DescribeBlas() {
    size_t count = 1;
    if (Has(kSide)) {
      const int64_t order = call_.side == Side::kLeft ? m_ : n_;
      in_[0] = Matrix(kA, order, order, Half());
      in_[count++] = other_ = Matrix(kB, m_, n_);
    } else {
      if (!Has(kM)) m_ = n_;
      in_[0] = Factor(kA, call_.transpose_a, m_, k_);
      if (Has(kTransB)) {
        in_[count++] = Factor(kB, call_.transpose_b, k_, n_);
      } else if (Has(kB)) {
        in_[count++] = Factor(kB, call_.transpose_a, n_, k_);
      }
    }
    if (Has(kC)) in_[count] = other_ = Matrix(kC, m_, n_, Has(kM) ? Part() : Half());
    out_[0] = other_;
  }

  void NeedWork(int64_t work, int64_t reals = 1, int64_t integers = 1) {
    description_.workspaces = {std::max<int64_t>(work, 1), std::max<int64_t>(reals, 1),
                               std::max<int64_t>(integers, 1)};
  }

  void DescribeLapack() {
    const Routine routine = call_.routine.value_or(kSolve);
    if (routine == kOrgqr || routine == kOrmqr) {
      DescribeReflectors();
      return;
    }
    if (!Has(kM)) m_ = n_;
    const Array a = in_[0] = Matrix(kA, m_, n_, Has(kUplo) ? Half() : Part());
    const int64_t least = std::min(m_, n_);
    if (Has(kK)) other_ = Matrix(kB, m_, k_);
    NeedWork(n_);
    switch (routine) {
      case kGetrf: out_ = {a, Integers(kPivots, least)}; break;
      case kGetrs: in_ = {a, Integers(kPivots, n_), other_}, out_ = {other_}; break;
      case kGesv: in_ = {a, other_}, out_ = {a, Integers(kPivots, n_), other_}; break;
      case kGetri: in_ = {a, Integers(kPivots, n_)}, out_ = {a}; break;
      case kPosv: in_ = {a, other_}, out_ = {a, other_}; break;
      case kPotrs:
      case kTrtrs: in_ = {a, other_}, out_ = {other_}; break;
      case kGeqrf: out_ = {a, Vector(kTau, call_.type, least)}; break;
      case kEigh: DescribeEigenvalues(); break;
      case kSvd: DescribeSvd(); break;
      case kLstsq: DescribeLeastSquares(); break;
      default: out_ = {a};
    }
  }

  void DescribeReflectors() {
    const bool left = call_.side == Side::kLeft;
    in_ = {Matrix(kA, left ? m_ : n_, k_), Vector(kTau, call_.type, k_)};
    if (Has(kC)) {
      arguments_.Require(k_ <= in_[0].rows, kK);
      in_[2] = other_ = Matrix(kC, m_, n_);
    } else {
      arguments_.Require(n_ <= m_, kN);
      arguments_.Require(k_ <= n_, kK);
      other_ = Matrix(kA, m_, n_);
    }
    out_ = {other_};
    NeedWork(left ? n_ : m_);
  }

  void DescribeEigenvalues() {
    const bool vectors = arguments_.Letter(kJob, "NV") == 'V';
    const Array target = Has(kRange) ? Matrix(kB, vectors ? n_ : 0, n_) : Matrix(kA, n_, n_);
    if (vectors) other_ = target;
    out_ = {Reals(kValues, n_), other_};
    const int64_t n = Capped(n_);
    if (Has(kRange)) {
      Select();
      NeedWork((is_complex_ ? 2 : 26) * n, 24 * n, 10 * n);
    } else if (!Has(kLiwork)) {
      NeedWork(((is_complex_ ? 2 : 3) * n) - 1);
    } else if (n > 1 && vectors) {
      const int64_t reals = 1 + (5 * n) + (2 * n * n);
      NeedWork(is_complex_ ? (2 + n) * n : reals + n, reals, 3 + (5 * n));
    } else {
      NeedWork(n > 1 ? ((is_complex_ ? 1 : 2) * n) + 1 : 1, n);
    }
  }

  void Select() {
    const char range = arguments_.Letter(kRange, "AVI");
    Selection selection{.end = n_, .found = Integers(kFound, 1)};
    if (range == 'I') {
      const int64_t first = arguments_.Integer(kIl);
      selection.end = arguments_.Integer(kIu);
      arguments_.Require(first >= 1 && first <= std::max<int64_t>(n_, 1), kIl);
      arguments_.Require(selection.end >= std::min(n_, first) && selection.end <= n_, kIu);
      selection.first = std::max<int64_t>(first, 1) - 1;
    } else if (range == 'V') {
      selection.above = Reals(kVl, 1);
      selection.up_to = Reals(kVu, 1);
      const auto in_order = [&]<class Real>(Real) {
        return !std::islessequal(*static_cast<Real*>(selection.up_to.data),
                                 *static_cast<Real*>(selection.above.data));
      };
      const bool single = selection.above.type == ElementType::kF32;
      arguments_.Require(n_ == 0 || (single ? in_order(0.0F) : in_order(0.0)), kVu);
    }
    if (other_ && range != 'V' && selection.first == 0 && selection.end == n_) {
      selection.support = Integers(kSupport, 2 * Capped(n_));
    }
    call_.selection = selection;
  }

  void DescribeSvd() {
    const int64_t least = std::min(m_, n_);
    const bool tall = m_ >= n_;
    const char job = arguments_.Letter(kJob, "ASON");
    char job_u = job;
    char job_vt = job;
    if (Has(kJobVt)) {
      job_vt = arguments_.Letter(kJobVt, job == 'O' ? "ASN" : "ASON");
    } else if (job == 'O') {
      (tall ? job_vt : job_u) = 'A';
    }
    const auto vectors = [&](char how, Role role, int64_t rows, int64_t cols) {
      const Array given = Matrix(role, how == 'A' || how == 'S' ? rows : 0, cols);
      if (how == 'O') return Matrix(kA, rows, cols);
      return how == 'N' ? Array() : given;
    };
    out_ = {vectors(job_u, kB, m_, job_u == 'A' ? m_ : least), Reals(kValues, least),
            vectors(job_vt, kC, job_vt == 'A' ? n_ : least, n_)};
    call_.full = (tall ? job_u : job_vt) == 'A';
    other_ = out_[0] && (tall || !out_[2]) ? out_[0] : out_[2];
    NeedWorkForSvd(job);
  }

  void NeedWorkForSvd(char job) {
    const int64_t q = Capped(std::min(m_, n_));
    const int64_t p = Capped(std::max(m_, n_));
    description_.less_may_do = true;
    if (Has(kJobVt) || job == 'N') {
      const int64_t lines = Has(kJobVt) ? 2 : 7;
      NeedWork(is_complex_ ? (2 * q) + p : (3 * q) + std::max(p, lines * q));
    } else if (is_complex_) {
      NeedWork(((job == 'O' ? 2 : 1) * q * q) + (2 * q) + (job == 'S' ? q : p));
    } else if (job == 'O') {
      NeedWork((3 * q) + std::max(p, (5 * q * q) + (4 * q)));
    } else {
      NeedWork((4 * q * q) + (6 * q) + (job == 'S' ? q : p));
    }
  }

  void DescribeLeastSquares() {
    const int64_t least = std::min(m_, n_);
    Array rest = Matrix(kB, m_ - least, k_);
    rest.data = static_cast<char*>(rest.data) + (Capped(least) * SizeOf(call_.type));
    in_[1] = other_;
    out_ = {Matrix(kB, n_, k_), {}, Integers(kFound, 1), Reals(kValues, least), rest};
    call_.rcond = Reals(kRcond, 1);

    constexpr int64_t kLeaf = 25;  // The size of the subproblems at the bottom of its tree.
    const int64_t q = Capped(least);
    const int64_t levels = std::bit_width(static_cast<uint64_t>(q / (kLeaf + 1)));
    const int64_t tree = (q * (10 + (2 * kLeaf) + (8 * levels))) + ((kLeaf + 1) * (kLeaf + 1));
    description_.less_may_do = true;
    NeedWork((q * (2 + Capped(k_))) + (is_complex_ ? 0 : tree));
  }

  Arguments& arguments_;
  Description& description_;
  Call& call_;
  std::array<Array, 3>& in_;
  std::array<Array, 5>& out_;
  const bool is_complex_;
  int64_t m_ = 0;
  int64_t n_ = 0;
  int64_t k_ = 0;
  Array other_;  // See RoutineSize.
};

}  // namespace

Description::Description(Arguments& arguments) { Describer(arguments, *this).Run(); }

}  // namespace gemm::blas
