#include "server/store/ids.h"

#include <random>

#include "common/base/text.h"

namespace gemm {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";
constexpr size_t kBootIdLength = 12;
constexpr size_t kNumberStart = kBootIdLength + 2;
constexpr size_t kMostDigits = 18;

std::string NewBootId() {
  std::random_device random;
  std::string id;
  while (id.size() < kBootIdLength) id += kHexDigits[random() % kHexDigits.size()];
  return id;
}

}  // namespace

Ids::Ids() : boot_id_(NewBootId()) {}

std::string Ids::Format(const Kind& kind, int64_t number) const {
  return Cat(boot_id_, std::string{'-', kind.letter}, number);
}

std::string_view Ids::FileIn(std::string_view id) {
  const size_t dot = id.find('.');
  return dot == std::string_view::npos ? "" : id.substr(dot + 1);
}

bool Ids::Is(const Kind& kind, std::string_view id) {
  if (kind.letter == kMatrix.letter) id = id.substr(0, id.find('.'));
  return id.size() > kNumberStart && id.size() <= kNumberStart + kMostDigits &&
         id.find_first_not_of(kHexDigits) == kBootIdLength && id[kBootIdLength] == '-' &&
         id[kBootIdLength + 1] == kind.letter && id[kNumberStart] != '0' &&
         id.find_first_not_of("0123456789", kNumberStart) == std::string_view::npos;
}

int64_t Ids::NumberOf(const Kind& kind, std::string_view id) const {
  if (!Is(kind, id)) Refuse(Quote(id), " is not the id of a ", kind.noun);
  if (!id.starts_with(boot_id_)) {
    Fail(ErrorCode::kServerRestarted, kind.noun, " ", Quote(id),
         " is gone: the server restarted, or another one made it");
  }
  const int64_t number = ParseInteger(id.substr(0, id.find('.')).substr(kNumberStart));
  if (number > last_number_) Fail(ErrorCode::kNotFound, "there is no ", kind.noun, " ", Quote(id));
  return number;
}

}  // namespace gemm
