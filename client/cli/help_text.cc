#include <utility>

#include "client/cli/manual.h"
#include "client/cli/terminal.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr size_t kColumn = 28;

std::string SectionText(const Section& section) {
  std::string text = Cat("\n", section.title, ":\n");
  for (const auto& [name, meaning] : section.terms) {
    std::string lead = "  " + name;
    if (lead.size() + 2 > kColumn) text += std::exchange(lead, "") + '\n';
    lead.resize(kColumn, ' ');
    text += Wrap(meaning, lead);
  }
  return text;
}

}  // namespace

std::string HelpText(const Topic& topic) {
  std::string text = Cat("Usage: ", topic.usage, "\n\n", Wrap(topic.summary + "."));
  for (const Section& section : topic.sections) text += SectionText(section);
  if (topic.reads_operands) text += SectionText(OperandForms());
  text += "\nExamples:\n";
  for (const Example& example : ExamplesOf(topic.name)) {
    text += Cat("  # ", example.purpose, "\n");
    for (const std::string_view line : Split(example.lines, '\n')) text += Cat("  ", line, "\n");
  }
  return text + (topic.name.empty()
                     ? "\nSee gemm-client COMMAND --help, or man gemm-client.\n"
                     : "\nSee gemm-client --help for --json, --server and other common options.\n");
}

}  // namespace gemm
