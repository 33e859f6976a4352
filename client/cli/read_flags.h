// The flags that say how files are read.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "client/cli/operand_text.h"
#include "common/ops/product.h"

namespace gemm {

/// As they were typed.
using OperandTexts = PerInput<std::optional<std::string>>;

class ReadFlags {
 public:
  /// Each takes "VALUE", for all tables, or "a=VALUE", for one operand. Throws kInvalidArgument.
  void SetSeparator(std::string_view text);
  void SetDecimal(std::string_view text);
  void SetSkipLines(std::string_view text);
  void SetRowNames(std::string_view text);
  void SetComments(std::string_view text);

  void SetMaxDense(std::string_view text);
  void SetMaxUnpacked(std::string_view text);
  void SetUnscaled(bool unscaled) { unscaled_ = unscaled; }

  /// Throws kInvalidArgument if a flag names an operand that it cannot apply to.
  void Check(const OperandTexts& operands) const;

  /// Numbers in text are read as `type`.
  OperandOptions For(Input input, const OperandTexts& operands,
                     std::optional<ElementType> type) const;

 private:
  // Takes the operand's name off the front.
  TextOptions& TakeScope(std::string_view& text);

  TextOptions all_;
  PerInput<std::optional<TextOptions>> own_;
  ReadLimits limits_;
  bool unscaled_ = false;
};

}  // namespace gemm
