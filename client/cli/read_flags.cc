#include "client/cli/read_flags.h"

#include <algorithm>

#include "client/cli/array.h"
#include "client/formats/number.h"
#include "common/base/text.h"

namespace gemm {
namespace {

std::string ScopeOf(Input input) {
  std::string scope = LowerCase(kInputNames[input]) + "=";
  std::ranges::replace(scope, '_', '-');  // As in the flags.
  return scope;
}

bool IsTableOperand(const std::optional<std::string>& operand) {
  return operand && !IsStored(*operand) && MayBeTable(*operand);
}

Separator ParseSeparator(std::string_view text) {
  if (text == "comma" || text == ",") return Separator::kComma;
  if (text == "semicolon" || text == ";") return Separator::kSemicolon;
  if (text == "tab" || text == "\t" || text == "\\t") return Separator::kTab;
  if (text == "space" || text == " ") return Separator::kSpaces;
  Refuse(Quote(text), " is not comma, semicolon, tab or space");
}

DecimalMark ParseDecimal(std::string_view text) {
  if (text == "point" || text == ".") return DecimalMark::kPoint;
  if (text == "comma" || text == ",") return DecimalMark::kComma;
  Refuse(Quote(text), " is not point or comma");
}

}  // namespace

TextOptions& ReadFlags::TakeScope(std::string_view& text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) return all_;
  const std::string scope = LowerCase(text.substr(0, equals + 1));
  const auto* input = std::ranges::find(kInputs, scope, ScopeOf);
  if (input == kInputs.end())
    Refuse(Quote(scope), " is not a=, b=, c=, bias=, scale-a= or scale-b=");
  text.remove_prefix(scope.size());
  return own_[*input] ? *own_[*input] : own_[*input].emplace();
}

void ReadFlags::SetSeparator(std::string_view text) {
  TextOptions& options = TakeScope(text);
  options.separator = ParseSeparator(text);
}

void ReadFlags::SetDecimal(std::string_view text) {
  TextOptions& options = TakeScope(text);
  options.decimal = ParseDecimal(text);
}

void ReadFlags::SetSkipLines(std::string_view text) {
  TextOptions& options = TakeScope(text);
  options.skip_lines = ParseInteger(text);
  if (*options.skip_lines < 0) Refuse(text, " must not be negative");
}

void ReadFlags::SetRowNames(std::string_view text) {
  TextOptions& options = TakeScope(text);
  constexpr size_t kMostDigits = 9;
  if (text == "yes" || text == "no") {
    options.row_names = text == "yes" ? 1 : 0;
  } else if (!text.empty() && text.size() <= kMostDigits && Trim(text, "0123456789").empty()) {
    options.row_names = ParseInteger(text);
  } else {
    Refuse(Quote(text), " is not yes, no or a number of columns");
  }
}

void ReadFlags::SetComments(std::string_view text) {
  TextOptions& options = TakeScope(text);
  if (text != "yes" && text != "no") Refuse(Quote(text), " is not yes or no");
  options.comments = text == "yes";
}

void ReadFlags::SetMaxDense(std::string_view text) { limits_.dense_bytes = ParseSize(text); }

void ReadFlags::SetMaxUnpacked(std::string_view text) { limits_.unpacked_bytes = ParseSize(text); }

void ReadFlags::Check(const OperandTexts& operands) const {
  if (std::ranges::count_if(operands, [](const auto& text) {
        return text && SlicedText::Of(*text).source == "-";
      }) > 1) {
    Refuse("only one operand can come from standard input");
  }
  for (const Input input : kInputs) {
    if (!own_[input] || IsTableOperand(operands[input])) continue;
    Refuse("a flag has ", ScopeOf(input), ", but ", kInputNames[input],
           operands[input] ? " is not a table in text" : " is not given");
  }
}

OperandOptions ReadFlags::For(Input input, const OperandTexts& operands,
                              std::optional<ElementType> type) const {
  TextOptions text = own_[input].value_or(TextOptions{});
  if (!text.separator) text.separator = all_.separator;
  if (!text.decimal) text.decimal = all_.decimal;
  if (!text.skip_lines) text.skip_lines = all_.skip_lines;
  if (!text.row_names) text.row_names = all_.row_names;
  if (!text.comments) text.comments = all_.comments;
  text.type = type;
  if (std::ranges::count_if(operands, IsTableOperand) > 1) text.scope = ScopeOf(input);
  return {.read = {text, limits_, {.unscaled = unscaled_}}, .seed = input + 1};
}

}  // namespace gemm
