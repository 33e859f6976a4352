// Prints gemm-client's manual page, for the build to install.
#include <string>

#include "client/cli/grammar.h"
#include "common/base/text.h"

namespace gemm {
namespace {

// One line, which troff prints as it is.
std::string Troff(std::string_view text) {
  std::string escaped = R"(\&)";
  for (const char c : text) {
    switch (c) {
      case '\\': escaped += R"(\e)"; break;
      case '-': escaped += R"(\-)"; break;
      case '\'': escaped += R"(\(aq)"; break;
      default: escaped += c;
    }
  }
  return escaped + '\n';
}

std::string Terms(const Section& section) {
  std::string text;
  for (const auto& [name, meaning] : section.terms)
    text += Cat(".TP\n.B\n", Troff(name), Troff(meaning));
  return text;
}

std::string Examples(const Topic& topic) {
  std::string text;
  for (const Example& example : ExamplesOf(topic.name)) {
    text += Cat(".PP\n", Troff(Cat(example.purpose, ":")), ".RS 2\n.nf\n");
    for (const std::string_view line : Split(example.lines, '\n')) text += Troff(line);
    text += ".fi\n.RE\n";
  }
  return text;
}

std::string ManPage(const std::vector<Topic>& topics) {
  const Topic& program = topics.front();
  std::string text =
      Cat(R"(.TH GEMM-CLIENT 1 "" "gemmd )", Version(), "\" \"User Commands\"\n.nh\n.ad l\n",
          ".SH NAME\ngemm-client \\- multiply matrices through gemmd\n.SH SYNOPSIS\n",
          Troff(program.usage), ".SH DESCRIPTION\n", Troff(program.summary + "."),
          Examples(program), ".SH OPTIONS\n", Terms(program.sections.back()), ".SH OPERANDS\n",
          Terms(OperandForms()), ".SH COMMANDS\n");
  for (size_t i = 1; i < topics.size(); ++i) {
    text += Cat(".SS ", Troff(topics[i].usage), Troff(topics[i].summary + "."));
    for (const Section& section : topics[i].sections) text += Terms(section);
    text += Examples(topics[i]);
  }
  return Cat(text, ".SH ENVIRONMENT\n", Terms(Environment()), ".SH EXIT STATUS\n",
             Terms(ExitStatuses()), ".SH SEE ALSO\n", Troff("gemmd --help"));
}

}  // namespace
}  // namespace gemm

int main() {
  try {
    gemm::StandardOutput().Write(gemm::ManPage(gemm::Topics()));
    return 0;
  } catch (const std::exception&) {
    return gemm::ReportFailure("man_page");
  }
}
