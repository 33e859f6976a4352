// What --help and the manual page say, apart from its form.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gemm {

struct Term {
  std::string name;
  std::string meaning;
};

struct Section {
  std::string title;
  std::vector<Term> terms;
};

struct Example {
  std::string_view command;  ///< The one that it shows; empty for the program as a whole.
  std::string_view purpose;
  std::string_view lines;
};

/// A command, or with an empty name the program.
struct Topic {
  std::string name;
  std::string summary;
  std::string usage;  ///< From the program's name on.
  std::vector<Section> sections;
  bool reads_operands = false;
};

std::vector<Example> ExamplesOf(std::string_view command);

Section OperandForms();
Section Environment();
Section ExitStatuses();

/// In at most 80 columns.
std::string HelpText(const Topic& topic);

}  // namespace gemm
