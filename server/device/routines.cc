#include "server/device/routines.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

constexpr Part kIdentity = Part::Of(Triangle::kLower, Part::Diagonal::kUnit);
constexpr Part kUpperPart = Part::Of(Triangle::kUpper);
constexpr Transpose kAdjoint = Transpose::kConjugateTranspose;

bool IsEmpty(const Tile& tile) { return tile.view.shape.empty(); }

Tile Corner(const Tile& tile, int64_t rows, int64_t cols) {
  return tile.Block({}, {1, rows, cols});
}

// A column or a row, repeated to fill a matrix like `model`.
Tile Spread(const Tile& vector, const Tile& model) {
  return {vector.base, vector.view.BroadcastTo(model.view.shape)};
}

// One run of a routine, or its rehearsal, which takes the same path but for the checks of values.
class RoutineRun {
 public:
  RoutineRun(const RoutineStep& step, RoutineLibrary& library, Workspace space)
      : step_(step),
        problem_(*step.problem),
        settings_(problem_.settings),
        library_(library),
        space_(space),
        in_(step.inputs),
        out_(step.outputs) {}

  int64_t Run() {
    TakeInputs();
    const int64_t info = Compute();
    if (info != 0 && !settings_.returns_info) Fail(ErrorCode::kNumerical, Explain(info));
    FinishOutputs();
    return info;
  }

 private:
  using enum Routine;

  ElementType type() const { return problem_.type; }
  bool Wanted(size_t output) const { return problem_.outputs[output].wanted; }
  bool Skips(const Tile& tile) const { return space_.rehearsing() || IsEmpty(tile); }
  Tile TakeLike(const Tile& model) {
    return space_.Take(model.view.type, RowsOf(model), ColsOf(model));
  }
  Transpose Plain(Transpose transpose) const {
    return transpose == kAdjoint && !IsComplex(type()) ? Transpose::kTranspose : transpose;
  }

  void Copy(const PartCopy& op) {
    const bool changes_nothing = op.from && op.to.base == op.from.base && op.part.whole &&
                                 op.to.view.offset == op.from.view.offset && !op.factors &&
                                 !op.exponents && op.exponent == 0;
    if (!Skips(op.to) && !changes_nothing) library_.Copy(op);
  }

  void Scale(const Tile& tile, int exponent, const Tile& of_columns = {}, Part part = {}) {
    if (exponent == 0 && !of_columns) return;
    Copy({tile, tile, part, true, false, exponent, Spread(of_columns.Transposed(), tile)});
  }

  // `values` has the tile's number of elements.
  void Write(const Tile& to, const std::vector<Complex<double>>& values) {
    if (Skips(to)) return;
    std::vector<Complex<double>> packed(values.size());  // No type is wider.
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      StoreElement(to.view.type, reinterpret_cast<std::byte*>(packed.data()), i, values[i]);
    }
    library_.Write(to, packed.data());
  }

  std::vector<Complex<double>> Read(const Tile& from) {
    if (Skips(from)) return {};
    std::vector<Complex<double>> packed(from.view.shape.elements());
    library_.Read(packed.data(), from);
    std::vector<Complex<double>> values(packed.size());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = LoadElement<Complex<double>>(from.view.type,
                                               reinterpret_cast<std::byte*>(packed.data()), i);
    }
    return values;
  }

  // Sums of squares must neither overflow nor vanish. Scaling down goes no further than it must,
  // since small elements could be lost.
  int ExcessExponent(double largest) const {
    const int most = RealType(type()) == ElementType::kF32 ? 20 : 200;
    const int exponent = largest > 0 ? std::ilogb(largest) : 0;
    return exponent < -most ? exponent : std::max(exponent - most, 0);
  }

  // Divides A by a power of two, and gives its exponent.
  int ScaleWhole() {
    const int exponent = ExcessExponent(largest_of_a_);
    Scale(in_[0], -exponent);
    return exponent;
  }

  // Likewise for each column, where those are independent. It is absent if all are 0.
  Tile ScaleColumns(const Tile& matrix) {
    const Tile largest = space_.Take(ElementType::kF64, ColsOf(matrix));
    const Tile exponents = space_.Take(ElementType::kI32, ColsOf(matrix));
    if (Skips(matrix)) return {};
    library_.MeasureColumns(ColumnMeasure::kLargestPart, largest, matrix);
    std::vector<Complex<double>> values = Read(largest);
    for (Complex<double>& value : values) value.real = -ExcessExponent(value.real);
    if (std::ranges::count(values, 0.0, &Complex<double>::real) == std::ssize(values)) return {};
    Write(exponents, values);
    Scale(matrix, 0, exponents);
    for (Complex<double>& value : values) value.real = -value.real;
    Write(exponents, values);
    return exponents;
  }

  // Every element gets a value, since the memory holds what other jobs have left.
  void TakeInputs() {
    for (size_t i = 0; i < in_.size(); ++i) {
      Copy({in_[i], step_.sources[i], problem_.inputs[i].part});
      if (IsProduct(settings_.routine) || Skips(in_[i])) continue;
      if (IsInteger(in_[i].view.type)) {
        CheckPivots(in_[i]);
        continue;
      }
      const double largest = library_.Largest(in_[i]);
      if (i == 0) largest_of_a_ = largest;
      if (!std::isfinite(largest)) {
        Fail(ErrorCode::kNumerical, InputNames(settings_.routine)[i], " has an infinity or a NaN");
      }
    }
    for (size_t i = 0; i < out_.size(); ++i) {
      if (problem_.outputs[i].replaces) continue;
      if (!Wanted(i)) out_[i] = TakeLike(out_[i]);
      Copy({out_[i]});
    }
  }

  // The libraries would follow them out of the matrix.
  void CheckPivots(const Tile& pivots) {
    for (const Complex<double>& pivot : Read(pivots)) {
      if (pivot.real >= 1 && pivot.real <= static_cast<double>(RowsOf(pivots))) continue;
      Refuse("a pivot is ", pivot.real, ", but must be from 1 to ", RowsOf(pivots));
    }
  }

  void FinishOutputs() {
    for (size_t i = 0; i < out_.size(); ++i) {
      if (!Wanted(i) || Skips(out_[i]) || IsInteger(out_[i].view.type)) continue;
      Copy({out_[i], out_[i], problem_.outputs[i].part});
      if (!IsProduct(settings_.routine) && !std::isfinite(library_.Largest(out_[i]))) {
        Fail(ErrorCode::kNumerical, "the result overflows: A is singular or nearly so, or the ",
             "values are too large for ", type());
      }
    }
  }

  std::string Explain(int64_t info) const {
    if (settings_.routine == kCholesky || settings_.routine == kPosv) {
      return Cat("A is not positive definite, from its leading minor of order ", info, " on");
    }
    return Cat("A is singular: diagonal element ", info, " of its triangular factor is 0");
  }

  static void CheckConverged(int64_t info) {
    if (info != 0) Fail(ErrorCode::kNumerical, "the iteration did not converge");
  }

  // Gives LAPACK's info.
  int64_t Compute() {
    const Tile& a = in_.front();
    const Tile& last = in_.back();
    int64_t info = 0;
    switch (settings_.routine) {
      case kGetrf: return Getrf(a, out_[1]);
      case kGetrs: Getrs(settings_.transpose_a, a, in_[1], last); break;
      case kGesv: return Solve(out_[1], last);
      case kSolve: return Solve(space_.Take(ElementType::kI64, RowsOf(a)), last);
      case kInverse:
        Copy({out_[0], {}, kIdentity});
        return Solve(space_.Take(ElementType::kI64, RowsOf(a)), out_[0]);
      case kGetri: return Getri();
      case kCholesky: return Potrf();
      case kPosv: info = Potrf(); [[fallthrough]];
      case kPotrs:
        if (info == 0) Potrs();
        break;
      case kPotri:
      case kTrtri: return InvertTriangle();
      case kTrtrs:
        info = FirstZeroOnDiagonal(a);
        if (info == 0) Trsm(settings_.transpose_a, last);
        break;
      case kGeqrf: ScaledGeqrf(out_[1]); break;
      case kOrgqr: Orgqr(out_[0], a, in_[1]); break;
      case kOrmqr: Ormqr(settings_.side, settings_.transpose_a, a, in_[1], last); break;
      case kQr: Qr(); break;
      case kEigh: {
        if (IsEmpty(a)) break;
        const int exponent = ScaleWhole();
        CheckConverged(library_.Syevd(Wanted(1), settings_.triangle, a, out_[0], space_));
        Scale(out_[0], exponent);
        break;
      }
      case kSvd: {
        const int exponent = ScaleWhole();
        Svd(a, out_[0], out_[1], out_[2]);
        Scale(out_[1], exponent);
        break;
      }
      case kLstsq: Lstsq(); break;
      default: Level3();
    }
    return info;
  }

  void Blas(BlasCall call) {
    if (Skips(call.c) || IsEmpty(call.a)) return;
    call.transpose_a = Plain(call.transpose_a);
    call.transpose_b = Plain(call.transpose_b);
    if (!IsComplex(type())) {
      if (call.routine == kHerk) call.routine = kSyrk;
      if (call.routine == kHer2k) call.routine = kSyr2k;
      if (call.routine == kHemm) call.routine = kSymm;
    }
    library_.Blas(call);
  }

  void Level3() {
    const Tile& c = in_.back();
    const Scalar beta = settings_.beta.value();
    const Tile factor = space_.Take(type(), 1);
    if (settings_.alpha == 0 || IsEmpty(in_[0])) {
      Write(factor, {ScalarAs<Complex<double>>(beta)});
      Copy({.to = c, .from = c, .factors = Spread(factor, c)});
      return;
    }
    Blas({settings_.routine, settings_.triangle, settings_.side, settings_.transpose_a,
          settings_.transpose_b, settings_.unit_diagonal, settings_.alpha, in_[0],
          in_.size() > 2 ? in_[1] : Tile(), beta, c});
  }

  // With the first input, from the left.
  void Trsm(Transpose transpose, const Tile& b) {
    Blas({.routine = kTrsm,
          .triangle = settings_.triangle,
          .transpose_a = transpose,
          .unit_diagonal = settings_.unit_diagonal,
          .a = in_[0],
          .c = b});
  }

  // Counting from 1; or 0.
  int64_t FirstZeroOnDiagonal(const Tile& a) {
    const Tile diagonal = space_.Take(type(), RowsOf(a));
    Tile source = Corner(a, RowsOf(a), 1);
    source.view.row_stride = RowsOf(a) + 1;
    Copy({diagonal, source});
    const std::vector<Complex<double>> values = Read(diagonal);
    const auto zero = std::ranges::find_if(
        values, [](const Complex<double>& value) { return value.real == 0 && value.imag == 0; });
    return zero == values.end() ? 0 : zero - values.begin() + 1;
  }

  int64_t Getrf(const Tile& a, const Tile& pivots) {
    return IsEmpty(a) ? 0 : library_.Getrf(a, pivots, space_);
  }

  void Getrs(Transpose transpose, const Tile& lu, const Tile& pivots, const Tile& b) {
    if (!Skips(b)) library_.Getrs(Plain(transpose), lu, pivots, b);
  }

  int64_t Solve(const Tile& pivots, const Tile& b) {
    const int64_t info = Getrf(in_[0], pivots);
    if (info == 0) Getrs(Transpose::kNone, in_[0], pivots, b);
    return info;
  }

  // It solves X A = I, so that the same residual is small as with LAPACK.
  int64_t Getri() {
    const Tile& lu = in_[0];
    if (const int64_t info = FirstZeroOnDiagonal(lu)) return info;
    const Tile transposed = TakeLike(lu);
    Copy({transposed, {}, kIdentity});
    Getrs(Transpose::kTranspose, lu, in_[1], transposed);
    Copy({lu, transposed.Transposed()});
    return 0;
  }

  int64_t Potrf() {
    const Tile& a = in_[0];
    const int64_t n = RowsOf(a);
    const int64_t info = n == 0 ? 0 : library_.Potrf(settings_.triangle, a, space_);
    if (info == 0) return 0;
    // What was worked out before the failure stays. cuSOLVER fills the rest with NaN.
    Copy({a.Block({0, info - 1, info - 1}, {1, 1, 1})});
    Copy({a.Block({0, info, 0}, {1, n - info, n})});
    Copy({a.Block({0, 0, info}, {1, n, n - info})});
    return info;
  }

  void Potrs() {
    const bool lower = settings_.triangle == Triangle::kLower;
    Trsm(lower ? Transpose::kNone : kAdjoint, in_[1]);
    Trsm(lower ? kAdjoint : Transpose::kNone, in_[1]);
  }

  int64_t InvertTriangle() {
    const Tile& a = in_[0];
    if (const int64_t info = FirstZeroOnDiagonal(a)) return info;
    const Tile inverse = TakeLike(a);
    Copy({inverse, {}, kIdentity});
    Trsm(Transpose::kNone, inverse);
    if (settings_.routine == kTrtri) {
      Copy({a, inverse});
      return 0;
    }
    Blas({.routine = kHerk,
          .triangle = settings_.triangle,
          .transpose_a = settings_.triangle == Triangle::kLower ? kAdjoint : Transpose::kNone,
          .a = inverse,
          .c = a});
    return 0;
  }

  void Geqrf(const Tile& a, const Tile& tau) {
    if (!IsEmpty(a)) library_.Geqrf(a, tau, space_);
  }

  // The reflectors do not depend on the columns' scales.
  void ScaledGeqrf(const Tile& tau) {
    const Tile exponents = ScaleColumns(in_[0]);
    Geqrf(in_[0], tau);
    Scale(in_[0], 0, exponents, kUpperPart);
  }

  void Orgqr(const Tile& q, const Tile& reflectors, const Tile& tau) {
    Copy({q, {}, kIdentity});
    if (IsEmpty(q) || IsEmpty(tau)) return;
    Copy({Corner(q, RowsOf(q), RowsOf(tau)), Corner(reflectors, RowsOf(q), RowsOf(tau))});
    library_.Orgqr(q, tau, space_);
  }

  void Ormqr(Side side, Transpose transpose, const Tile& a, const Tile& tau, const Tile& c) {
    if (!IsEmpty(c) && !IsEmpty(tau)) library_.Ormqr(side, Plain(transpose), a, tau, c, space_);
  }

  void Qr() {
    const Tile& a = in_[0];
    const Tile tau = space_.Take(type(), std::min(RowsOf(a), ColsOf(a)));
    ScaledGeqrf(tau);
    Copy({out_[1], Corner(a, RowsOf(out_[1]), ColsOf(a)), kUpperPart});
    Orgqr(out_[0], a, tau);
  }

  // R of a tall matrix, which gets its reflectors.
  Tile ReduceToSquare(const Tile& a, const Tile& tau) {
    const Tile r = space_.Take(type(), ColsOf(a), ColsOf(a));
    Geqrf(a, tau);
    Copy({r, Corner(a, ColsOf(a), ColsOf(a)), kUpperPart});
    return r;
  }

  // `u` or `vt` is empty if it is not wanted. It destroys `a`.
  void Svd(const Tile& a, const Tile& u, const Tile& values, const Tile& vt) {
    if (RowsOf(a) >= ColsOf(a)) {
      TallSvd(a, u, values, vt);
      return;
    }
    const Tile adjoint = TakeLike(a.Transposed());
    const Tile v = TakeLike(vt.Transposed());
    const Tile ut = TakeLike(u.Transposed());
    Copy({.to = adjoint, .from = a.Transposed(), .conjugate = true});
    TallSvd(adjoint, v, values, ut);
    Copy({.to = u, .from = ut.Transposed(), .conjugate = true});
    Copy({.to = vt, .from = v.Transposed(), .conjugate = true});
  }

  void TallSvd(const Tile& a, const Tile& u, const Tile& values, const Tile& vt) {
    const int64_t n = ColsOf(a);
    Copy({u, {}, kIdentity});
    if (n == 0) return;
    const bool tall = RowsOf(a) > n;
    const bool vectors = !IsEmpty(u) || !IsEmpty(vt);
    const Tile tau = space_.Take(type(), n);
    const Tile square = tall ? ReduceToSquare(a, tau) : a;
    const Tile left = vectors && (tall || IsEmpty(u)) ? TakeLike(square) : u;
    const Tile right = vectors && IsEmpty(vt) ? TakeLike(square) : vt;
    CheckConverged(library_.Svd(vectors, square, left, values, right, space_));
    if (!tall || IsEmpty(u)) return;
    Copy({Corner(u, n, n), left});
    Ormqr(Side::kLeft, Transpose::kNone, a, tau, u);
  }

  // The reciprocals of the singular values that count, and zeros. Gives the rank.
  int64_t InvertValues(const Tile& to, const Tile& singular_values) {
    const double epsilon = RealType(type()) == ElementType::kF32
                               ? std::numeric_limits<float>::epsilon()
                               : std::numeric_limits<double>::epsilon();
    double rcond = settings_.rcond.value_or(
        epsilon * static_cast<double>(std::max(RowsOf(in_[0]), ColsOf(in_[0]))));
    if (rcond <= 0 || rcond >= 1) rcond = epsilon / 2;  // As in LAPACK.
    std::vector<Complex<double>> values = Read(singular_values);
    const double least = values.empty() ? 0 : rcond * values.front().real;
    int64_t rank = 0;
    for (Complex<double>& value : values) {
      rank += value.real > least ? 1 : 0;
      value.real = value.real > least ? 1 / value.real : 0;
    }
    Write(to, values);
    return rank;
  }

  void Lstsq() {
    const Tile& b = in_[1];
    const Tile& x = out_[0];
    const Tile& values = out_[3];
    const Tile& rest = out_[4];
    const int64_t least = RowsOf(values);
    const int of_a = ScaleWhole();
    const Tile of_b = ScaleColumns(b);
    Tile a = in_[0];
    if (RowsOf(a) > least) {
      const Tile tau = space_.Take(type(), least);
      a = ReduceToSquare(in_[0], tau);
      Ormqr(Side::kLeft, kAdjoint, in_[0], tau, b);
      Copy({rest, b.Block({0, least, 0}, rest.view.shape)});
      Scale(rest, 0, of_b);
      if (!Skips(rest)) library_.MeasureColumns(ColumnMeasure::kSquaredNorm, out_[1], rest);
    }
    const Tile u = space_.Take(type(), least, least);
    const Tile vt = TakeLike(a);
    const Tile y = space_.Take(type(), least, ColsOf(b));
    const Tile reciprocals = TakeLike(values);
    Svd(a, u, values, vt);
    Write(out_[2], {{static_cast<double>(InvertValues(reciprocals, values)), 0}});
    Blas({.routine = kGemmt,
          .transpose_a = kAdjoint,
          .a = u,
          .b = Corner(b, least, ColsOf(b)),
          .c = y});
    Copy({.to = y, .from = y, .factors = Spread(reciprocals, y)});
    Blas({.routine = kGemmt, .transpose_a = kAdjoint, .a = vt, .b = y, .c = x});
    Scale(x, -of_a, of_b);
    Scale(values, of_a);
  }

  const RoutineStep& step_;
  const RoutineProblem& problem_;
  const RoutineSettings& settings_;
  RoutineLibrary& library_;
  Workspace space_;
  const std::vector<Tile>& in_;
  std::vector<Tile> out_;
  double largest_of_a_ = 0;  // Once it has been checked.
};

}  // namespace

int64_t WorkspaceFor(const RoutineProblem& problem, RoutineLibrary& library) {
  RoutineStep step{{std::shared_ptr<void>(), &problem}};
  step.sources.resize(problem.inputs.size());
  for (const auto& input : problem.inputs) step.inputs.push_back({nullptr, input.working});
  for (const auto& output : problem.outputs) step.outputs.push_back({nullptr, output.working});
  int64_t peak = Allocator::kAlignment;
  About(Name(problem.settings.routine),
        [&] { RoutineRun(step, library, Workspace(nullptr, 0, peak)).Run(); });
  return peak;
}

int64_t RunRoutine(const RoutineStep& step, RoutineLibrary& library) {
  int64_t peak = 0;
  const Workspace space(step.workspace.data(), std::ssize(step.workspace), peak);
  return About(Name(step.problem->settings.routine),
               [&] { return RoutineRun(step, library, space).Run(); });
}

}  // namespace gemm
