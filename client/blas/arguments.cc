#include "client/blas/arguments.h"

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <tuple>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "See AnyRoutine."
#endif

extern "C" {
[[gnu::weak]] void xerbla_(const char* routine, const int64_t* position, size_t routine_length);
[[gnu::weak]] void cblas_xerbla(int64_t position, const char* routine, const char* format, ...);
}

namespace gemm::blas {
namespace {

// The first half of a 64-bit integer is then the same number in 32 bits.
static_assert(std::endian::native == std::endian::little && sizeof(void*) == sizeof(Word));

// The numbers of cblas.h.
constexpr int kCblasRowMajor = 101;
constexpr int kCblasColMajor = 102;

char LetterOfNumber(Role role, int number) {
  const auto among = [&](int first, std::string_view letters) {
    return number >= first && number - first < std::ssize(letters) ? letters[number - first] : '?';
  };
  switch (role) {
    case Role::kUplo: return among(121, "UL");
    case Role::kDiag: return among(131, "NU");
    case Role::kSide: return among(141, "LR");
    default: return among(111, "NTC");
  }
}

char UpperCase(char letter) {
  return letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
}

}  // namespace

Arguments::Arguments(Form form, Interface interface, bool wide,
                     const std::array<double, 2>& factors, Word first, va_list rest)
    : form_(form),
      interface_(interface),
      wide_(wide),
      positions_(form.signature().positions),
      factors_(factors) {
  const int by_value = (IsByValue(Role::kAlpha) ? 1 : 0) + (IsByValue(Role::kBeta) ? 1 : 0);
  const int count = form.signature().count + (is_cblas() ? 1 : 0) - by_value;
  words_.fill(1);  // The length of each letter.
  words_[0] = first;
  for (int i = 1; i < count; ++i) words_[i] = va_arg(rest, Word);
  if (is_cblas() && !is_row_major() && static_cast<int>(first) != kCblasColMajor) first_bad_ = 1;
}

Word Arguments::PassTo(void* routine) const {
  const auto call = [&](auto... words) {
    return reinterpret_cast<AnyRoutine>(routine)(factors_[0], factors_[1], words...);
  };
  return std::apply(call, words_);
}

void Arguments::Query(void* routine, void* work) const {
  const int64_t query = -1;
  int64_t info = 0;
  Arguments asking = *this;
  asking.words_[WordOf(Role::kLwork)] = reinterpret_cast<Word>(&query);
  asking.words_[WordOf(Role::kWork)] = reinterpret_cast<Word>(work);
  asking.words_[WordOf(Role::kInfo)] = reinterpret_cast<Word>(&info);
  asking.PassTo(routine);
}

double Arguments::AskForWork(void* routine) const {
  std::array<double, 2> answer{};
  Query(routine, answer.data());
  if (form_.real_type() == ElementType::kF64) return answer[0];
  return std::bit_cast<std::array<float, 2>>(answer[0])[0];
}

bool Arguments::is_row_major() const {
  return is_cblas() && static_cast<int>(words_[0]) == kCblasRowMajor;
}

ElementType Arguments::TypeOfFactor(Role role) const {
  const bool is_real = form_.routine() == Routine::kHerk ||
                       (form_.routine() == Routine::kHer2k && role == Role::kBeta);
  return is_real ? form_.real_type() : form_.type();
}

bool Arguments::IsByValue(Role role) const {
  return is_cblas() && Has(role) && TypeOfFactor(role) == form_.real_type();
}

size_t Arguments::WordOf(Role role) const {
  size_t word = PositionOf(role) - (is_cblas() ? 0 : 1);
  for (const Role factor : {Role::kAlpha, Role::kBeta}) {
    if (IsByValue(factor) && PositionOf(factor) < PositionOf(role)) --word;
  }
  return word;
}

void* Arguments::Address(Role role) const {
  return reinterpret_cast<void*>(words_[WordOf(role)]);  // NOLINT(performance-no-int-to-ptr)
}

int64_t Arguments::Integer(Role role) const {
  const void* const place = is_cblas() ? &words_[WordOf(role)] : Address(role);
  int64_t value = 0;
  wide_ ? std::memcpy(&value, place, sizeof(int64_t)) : std::memcpy(&value, place, sizeof(int32_t));
  return wide_ ? value : static_cast<int32_t>(value);
}

char Arguments::Letter(Role role, std::string_view allowed) {
  const char letter = is_cblas() ? LetterOfNumber(role, static_cast<int>(words_[WordOf(role)]))
                                 : UpperCase(*static_cast<const char*>(Address(role)));
  Require(std::ranges::find(allowed, letter) != allowed.end(), role);
  return letter;
}

Array Arguments::Factor(Role role) const {
  const size_t slot = role == Role::kBeta && IsByValue(Role::kAlpha) ? 1 : 0;
  void* const place = IsByValue(role) ? const_cast<double*>(&factors_[slot]) : Address(role);
  return {place, TypeOfFactor(role), 1, 1, 1};
}

void Arguments::Require(bool holds, Role role) {
  if (holds) return;
  const int position = PositionOf(role) + (is_cblas() ? 1 : 0);
  if (first_bad_ == 0 || position < first_bad_) first_bad_ = position;
}

void Arguments::Store(Role role, int64_t value) const {
  const auto store = [&](auto number) { std::memcpy(Address(role), &number, sizeof number); };
  const int parts = role == Role::kWork && form_.is_complex() ? 2 : 1;
  if (role != Role::kWork && role != Role::kRwork) {
    wide_ ? store(value) : store(static_cast<int32_t>(value));
    return;
  }
  std::memset(Address(role), 0, parts * SizeOf(form_.real_type()));
  if (form_.real_type() == ElementType::kF64) {
    store(static_cast<double>(value));
  } else {  // Rounded up, so that it is enough.
    const int dropped =
        std::max(static_cast<int>(std::bit_width(static_cast<Word>(value))) - 24, 0);
    store(static_cast<float>((((value - 1) >> dropped) + 1) << dropped));
  }
}

void Arguments::ReportBad() const {
  if (Has(Role::kInfo)) Store(Role::kInfo, -first_bad_);
  const std::string_view stem = form_.stem();
  std::array<char, 16> name{};
  std::snprintf(name.data(), name.size(), is_cblas() ? "cblas_%c%s" : "%c%-5s", form_.letter(),
                stem.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal.
  if (is_cblas() && cblas_xerbla != nullptr) {
    cblas_xerbla(first_bad_, name.data(), "");
  } else if (!is_cblas() && xerbla_ != nullptr) {
    for (char& letter : name) letter = UpperCase(letter);
    const int64_t position = first_bad_;
    xerbla_(name.data(), &position, std::strlen(name.data()));
  } else {
    std::fprintf(stderr, "gemm_blas: parameter number %d of %c%.*s had an illegal value\n",
                 first_bad_, form_.letter(), static_cast<int>(stem.size()), stem.data());
    std::exit(2);
  }
}

}  // namespace gemm::blas
