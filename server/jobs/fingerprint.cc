#include "server/jobs/fingerprint.h"

#include <charconv>
#include <vector>

#include "common/base/text.h"

namespace gemm {

Fingerprint Fingerprint::Parse(std::string_view text) {
  const std::vector<std::string_view> parts = Split(text, ',');
  auto next = parts.begin();
  const auto take = [&]() -> std::optional<size_t> {
    if (next == parts.end()) return std::nullopt;
    const std::string_view digits = *next++;
    size_t value = 0;
    const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return parsed.ec == std::errc() ? std::optional(value) : std::nullopt;
  };
  Fingerprint read;
  read.request = take().value_or(0);
  read.output = take();
  read.result = take().value_or(0);
  for (const Input input : kInputs) {
    read.matrices[input] = take();
    read.replaced[input] = take() == 1;
  }
  return read;
}

std::string Fingerprint::ToString() const {
  const auto digits = [](const std::optional<size_t>& value) { return value ? Cat(*value) : ""; };
  std::string text = Cat(request, ",", digits(output), ",", result);
  for (const Input input : kInputs) {
    text += Cat(",", digits(matrices[input]), ",", replaced[input] ? 1 : 0);
  }
  return text;
}

void Fingerprint::CheckRepeat(const Fingerprint& repeat, const std::string& request_id,
                              const std::string& job_id) const {
  const auto refuse = [&](std::string_view detail) {
    Refuse("the request id ", Quote(request_id), " belongs to job ", job_id,
           ", which is a different product", detail);
  };
  if (request != repeat.request) refuse("");
  if (repeat.output && repeat.output != output) refuse(": its result had another array shape");
  for (const Input input : kInputs) {
    const std::optional<size_t>& matrix = repeat.matrices[input];
    const bool own_result = replaced[input] && matrix == result;
    if (matrix && matrix != matrices[input] && !own_result) {
      refuse(Cat(": its ", kInputNames[input], " was another matrix"));
    }
  }
}

}  // namespace gemm
