#include "common/ops/routine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>

#include "common/base/text.h"
#include "common/matrix/type_rules.h"
#include "common/ops/routine_flops.h"

namespace gemm {
namespace {

enum Setting : unsigned {
  kTriangle = 1U << 0U,
  kSide = 1U << 1U,
  kTransposeA = 1U << 2U,
  kTransposeB = 1U << 3U,
  kUnitDiagonal = 1U << 4U,
  kAlpha = 1U << 5U,
  kBeta = 1U << 6U,  // Its last input is C, and may be left out.
  kFull = 1U << 7U,
  kColumns = 1U << 8U,
  kRcond = 1U << 9U,
};

constexpr unsigned kUpdate = kTriangle | kAlpha | kBeta;
constexpr unsigned kTriangular = kTriangle | kTransposeA | kUnitDiagonal;

struct RoutineForm {
  std::string_view name;
  std::array<std::string_view, 3> inputs;
  unsigned settings = 0;
};

// In the order of the enum.
constexpr std::array<RoutineForm, kRoutines> kForms = {{
    {"solve", {"A", "B"}},
    {"inverse", {"A"}},
    {"cholesky", {"A"}, kTriangle},
    {"qr", {"A"}, kFull},
    {"eigh", {"A"}, kTriangle},
    {"svd", {"A"}, kFull},
    {"lstsq", {"A", "B"}, kRcond},
    {"syrk", {"A", "C"}, kUpdate | kTransposeA},
    {"herk", {"A", "C"}, kUpdate | kTransposeA},
    {"syr2k", {"A", "B", "C"}, kUpdate | kTransposeA},
    {"her2k", {"A", "B", "C"}, kUpdate | kTransposeA},
    {"symm", {"A", "B", "C"}, kUpdate | kSide},
    {"hemm", {"A", "B", "C"}, kUpdate | kSide},
    {"gemmt", {"A", "B", "C"}, kUpdate | kTransposeA | kTransposeB},
    {"trmm", {"A", "B"}, kTriangular | kSide | kAlpha},
    {"trsm", {"A", "B"}, kTriangular | kSide | kAlpha},
    {"getrf", {"A"}},
    {"getrs", {"LU", "pivots", "B"}, kTransposeA},
    {"gesv", {"A", "B"}},
    {"getri", {"LU", "pivots"}},
    {"potrs", {"A", "B"}, kTriangle},
    {"posv", {"A", "B"}, kTriangle},
    {"potri", {"A"}, kTriangle},
    {"trtrs", {"A", "B"}, kTriangular},
    {"trtri", {"A"}, kTriangle | kUnitDiagonal},
    {"geqrf", {"A"}},
    {"orgqr", {"A", "tau"}, kColumns},
    {"ormqr", {"A", "tau", "C"}, kSide | kTransposeA},
}};

const RoutineForm& FormOf(Routine routine) {
  const int index = static_cast<int>(routine);
  if (index < 0 || index >= kRoutines) Refuse("the routine ", index, " does not exist");
  return kForms.at(index);
}

void RefuseOtherSettings(const RoutineSettings& given) {
  for (const auto& [setting, name, is_set] : {
           std::tuple{kTriangle, "triangle", given.triangle != Triangle::kLower},
           {kSide, "side", given.side != Side::kLeft},
           {kTransposeA, "transpose_a", given.transpose_a != Transpose::kNone},
           {kTransposeB, "transpose_b", given.transpose_b != Transpose::kNone},
           {kUnitDiagonal, "unit_diagonal", given.unit_diagonal},
           {kAlpha, "alpha", given.alpha != 1},
           {kBeta, "beta", given.beta.has_value()},
           {kFull, "full", given.full},
           {kColumns, "columns", given.columns.has_value()},
           {kRcond, "rcond", given.rcond.has_value()},
       }) {
    if (is_set && (FormOf(given.routine).settings & setting) == 0) Refuse("it takes no ", name);
  }
  if (given.rcond && std::isnan(*given.rcond)) Refuse("rcond is not a number");
}

// Works out one problem. Each routine says what shape its inputs must have, and adds its outputs.
class RoutineShaper {
 public:
  RoutineShaper(const RoutineSettings& settings, std::span<const SizedView> inputs)
      : problem_{settings}, names_(InputNames(settings.routine)), given_(inputs.size()) {
    RefuseOtherSettings(settings);
    problem_.type = ElementType::kF32;
    problem_.inputs.resize(names_.size());
    for (size_t i = 0; i < given_; ++i) {
      const Strided view = CheckView(names_[i], inputs[i].view, inputs[i].buffer_bytes);
      if (view.shape.batch != 1) Refuse(names_[i], " is a batch of ", view.shape.batch);
      problem_.inputs[i].given = view;
      if (names_[i] == "pivots") continue;
      problem_.type = Promote(type(), IsInteger(view.type) ? ElementType::kF64 : view.type);
    }
  }

  RoutineProblem Resolve() && {
    ResolveFactors();
    routine() <= Routine::kTrsm&& routine() >= Routine::kSyrk ? ShapeBlas() : ShapeLapack();
    ChooseOutputs();
    const Shape a = shape(0);
    problem_.flops = (IsComplex(type()) ? 4 : 1) *
                     FlopsOf(routine(), {a.rows, a.cols, other_.rows, other_.cols});
    return std::move(problem_);
  }

 private:
  using enum Part::Diagonal;

  const RoutineSettings& settings() const { return problem_.settings; }
  Routine routine() const { return settings().routine; }
  ElementType type() const { return problem_.type; }
  const Shape& shape(size_t input) const { return problem_.inputs[input].given.shape; }
  Part Half(Part::Diagonal diagonal = kAny) const {
    return Part::Of(settings().triangle, settings().unit_diagonal ? kUnit : diagonal);
  }
  bool Wants(int output) const {
    return settings().outputs.empty() || std::ranges::count(settings().outputs, output) > 0;
  }

  static Strided Working(ElementType type, int64_t rows, int64_t cols) {
    constexpr int64_t kMost = std::numeric_limits<int32_t>::max();  // The libraries count in int.
    if (std::max(rows, cols) > kMost || rows * cols > kMost) {
      Fail(ErrorCode::kTooLarge, "a matrix would be ", Shape{1, rows, cols},
           ", but may have at most 2^31 - 1 elements");
    }
    return Strided::Packed(type, {1, rows, cols}, Layout::kColMajor);
  }

  void Take(size_t index, int64_t rows, int64_t cols, Part part = {}) {
    RoutineProblem::Input& input = problem_.inputs[index];
    if (index < given_ && shape(index) != Shape{1, rows, cols}) {
      if (index == 0) Refuse(names_[0], " is ", shape(0), ", but must be square");
      Refuse(names_[index], " is ", shape(index), ", but must be ", Shape{1, rows, cols},
             " to go with ", names_[0], ", which is ", shape(0));
    }
    input.working = Working(type(), rows, cols);
    input.part = part;
    input.read = input.read && index < given_ && !input.working.shape.empty();
  }

  int64_t TakeSquare(Part part = {}) {
    Take(0, shape(0).rows, shape(0).rows, part);
    return shape(0).rows;
  }

  void TakeVector(size_t index, int64_t length) {
    Strided& given = problem_.inputs[index].given;
    if (given.shape == Shape{1, 1, length}) given = given.Transposed();
    Take(index, length, 1);
  }

  void TakePivots() {
    TakeVector(1, TakeSquare());
    RoutineProblem::Input& pivots = problem_.inputs[1];
    if (!IsInteger(pivots.given.type)) Refuse("pivots are ", pivots.given.type, ", not integers");
    pivots.working.type = ElementType::kI64;
  }

  void TakeReflectors() {
    const auto [batch, rows, count] = shape(0);
    if (count > rows) Refuse("A is ", shape(0), ", but must not have more columns than rows");
    Take(0, rows, count, Part::Of(Triangle::kLower, kUnit));
    TakeVector(1, count);
  }

  // One that meets A's rows from the settings' side.
  void TakeOther(size_t index) {
    const bool left = settings().side == Side::kLeft;
    Take(index, left ? shape(0).rows : shape(index).rows, left ? shape(index).cols : shape(0).rows);
    other_ = shape(index);
  }

  void Give(ElementType element, int64_t rows, int64_t cols, Part part = {}) {
    problem_.outputs.push_back({Working(element, rows, cols), part});
  }

  void Replace(size_t index, std::optional<Part> part = std::nullopt) {
    const RoutineProblem::Input& input = problem_.inputs[index];
    problem_.outputs.push_back({input.working, part.value_or(input.part), index});
  }

  // The complex forms of some routines take only one kind of transpose.
  void RefuseTranspose(Transpose kind) const {
    if (!IsComplex(type()) || settings().transpose_a != kind) return;
    Refuse("on complex numbers, transpose_a must ", kind == Transpose::kTranspose ? "" : "not ",
           "conjugate");
  }

  void CheckFactor(std::string_view name, const Scalar& value, bool must_be_real) const {
    if (value.imag() != 0 && (must_be_real || !IsComplex(type()))) {
      Refuse(name, " has the imaginary part ", value.imag(), ", but must be real");
    }
    for (const double part : {value.real(), value.imag()}) {
      if (RealType(type()) == ElementType::kF32 && !IsInRangeOf<float>(part)) {
        Refuse(name, " is ", part, ", but must lie in the range of ", type());
      }
    }
  }

  void ResolveFactors() {
    const bool takes_c = (FormOf(routine()).settings & kBeta) != 0;
    const bool has_c = takes_c && given_ == names_.size();
    const Scalar beta = settings().beta.value_or(has_c ? 1 : 0);
    if (beta != 0 && !has_c) Refuse("beta is not 0, but there is no C for it to scale");
    problem_.settings.beta = beta;
    CheckFactor("alpha", settings().alpha, routine() == Routine::kHerk);
    CheckFactor("beta", beta, routine() == Routine::kHerk || routine() == Routine::kHer2k);
    for (size_t i = 0; i < names_.size(); ++i) {
      problem_.inputs[i].read = (takes_c && i + 1 == names_.size() ? beta : settings().alpha) != 0;
    }
  }

  void ShapeBlas() {
    using enum Routine;
    const Routine r = routine();
    const size_t last = names_.size() - 1;
    const Part::Diagonal diagonal = r == kHerk || r == kHer2k || r == kHemm ? kReal : kAny;
    if (r == kSymm || r == kHemm || r == kTrmm || r == kTrsm) {
      TakeSquare(Half(diagonal));
      TakeOther(1);
      Take(last, other_.rows, other_.cols);
    } else {
      const auto [batch, rows, cols] = shape(0);
      const bool plain = settings().transpose_a == Transpose::kNone;
      const bool b_is_turned = r == kGemmt && plain == (settings().transpose_b == Transpose::kNone);
      if (r != kGemmt) {
        RefuseTranspose(diagonal == kReal ? Transpose::kTranspose : Transpose::kConjugateTranspose);
      }
      Take(0, rows, cols);
      if (last > 1) Take(1, b_is_turned ? cols : rows, b_is_turned ? rows : cols);
      other_ = plain ? Shape{1, rows, rows} : Shape{1, cols, cols};
      Take(last, other_.rows, other_.cols, Half(diagonal));
    }
    Replace(last);
  }

  void ShapeLapack() {
    using enum Routine;
    const Routine r = routine();
    const auto [batch, m, n] = shape(0);
    const int64_t least = std::min(m, n);
    const ElementType real = RealType(type());
    const auto solve_for = [&](size_t index) {
      TakeOther(index);
      Replace(index);
    };
    switch (r) {
      case kSolve: TakeSquare(), solve_for(1); break;
      case kPotrs:
      case kTrtrs: TakeSquare(Half()), solve_for(1); break;
      case kGetrs: TakePivots(), solve_for(2); break;
      case kInverse: TakeSquare(), Give(type(), n, n); break;
      case kGetri: TakePivots(), Replace(0); break;
      case kCholesky: TakeSquare(Half(kReal)), Replace(0); break;
      case kPosv: TakeSquare(Half(kReal)), Replace(0), solve_for(1); break;
      case kPotri:
      case kTrtri: TakeSquare(Half()), Replace(0); break;
      case kGetrf: Take(0, m, n), Replace(0), Give(ElementType::kI64, least, 1); break;
      case kGesv: TakeSquare(), Replace(0), Give(ElementType::kI64, n, 1), solve_for(1); break;
      case kGeqrf: Take(0, m, n), Replace(0), Give(type(), least, 1); break;
      case kOrmqr: TakeReflectors(), RefuseTranspose(Transpose::kTranspose), solve_for(2); break;
      case kOrgqr:
        TakeReflectors();
        other_ = {1, m, settings().columns.value_or(n)};
        if (other_.cols < n || other_.cols > m) {
          Refuse("columns is ", other_.cols, ", but must be from ", n, " to ", m);
        }
        Give(type(), m, other_.cols);
        break;
      case kQr: {
        const int64_t inner = settings().full ? m : least;
        if (Wants(0)) other_ = {1, m, inner};
        Take(0, m, n), Give(type(), m, Wants(0) ? inner : 0), Give(type(), inner, n);
        break;
      }
      case kEigh:
        if (Wants(1)) other_ = {1, n, n};
        TakeSquare(Half(kReal)), Give(real, n, 1), Replace(0, Part());
        break;
      case kSvd: {
        const auto count = [&](int output, int64_t all) {
          if (!Wants(output)) return int64_t{0};
          if (all > other_.rows) other_ = {1, all, settings().full ? all : least};
          return settings().full ? all : least;
        };
        Take(0, m, n);
        Give(type(), m, count(0, m)), Give(real, least, 1), Give(type(), count(2, n), n);
        break;
      }
      default:
        Take(0, m, n), TakeOther(1);
        Give(type(), n, other_.cols), Give(real, other_.cols, 1), Give(ElementType::kI64, 1, 1);
        Give(real, least, 1), Give(type(), m - least, other_.cols);
    }
  }

  void ChooseOutputs() {
    std::vector<int> wanted;
    for (int i = 0; i < std::ssize(problem_.outputs); ++i) {
      problem_.outputs[i].wanted = Wants(i);
      if (Wants(i)) wanted.push_back(i);
    }
    if (!settings().outputs.empty() && settings().outputs != wanted) {
      Refuse("the outputs must be in ascending order, and from 0 to ", problem_.outputs.size() - 1);
    }
    problem_.settings.outputs = std::move(wanted);
  }

  RoutineProblem problem_;
  const std::span<const std::string_view> names_;
  const size_t given_;
  Shape other_{1, 0, 0};  // See RoutineSize.
};

}  // namespace

std::string_view Name(Routine routine) { return FormOf(routine).name; }

std::span<const std::string_view> InputNames(Routine routine) {
  const auto& names = FormOf(routine).inputs;
  return {names.begin(), std::ranges::find(names, "")};
}

ElementType RealType(ElementType type) {
  const bool single = type == ElementType::kF32 || type == ElementType::kC64;
  return single ? ElementType::kF32 : ElementType::kF64;
}

void CheckInputCount(Routine routine, size_t count) {
  const std::span<const std::string_view> names = InputNames(routine);
  const bool c_is_optional = (FormOf(routine).settings & kBeta) != 0;
  if (count == names.size() || (c_is_optional && count + 1 == names.size())) return;
  std::string list;
  for (const std::string_view name : names) list += Cat(list.empty() ? "" : ", ", name);
  Refuse(Name(routine), ": the number of inputs is ", count, ", but it takes ", list);
}

RoutineProblem Canonicalize(const RoutineSettings& settings, std::span<const SizedView> inputs) {
  CheckInputCount(settings.routine, inputs.size());
  return About(Name(settings.routine), [&] { return RoutineShaper(settings, inputs).Resolve(); });
}

Strided CheckOutput(const RoutineProblem& problem, size_t index, const SizedView& given) {
  return CheckOutput(Cat(Name(problem.settings.routine), ": output ", index),
                     problem.outputs.at(index).working, Layout::kColMajor, given);
}

}  // namespace gemm
