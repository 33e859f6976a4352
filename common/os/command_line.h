// What gemmd and gemm-client share in reading flags. Only their own sources include it, since it
// needs CLI11.
#pragma once

#include <CLI/CLI.hpp>

#include <string>

#include "common/base/text.h"

namespace gemm {

/// Adds an option whose text `parse` turns into `target`. An Error of its gets the flag's name.
template <class Target, class Parse>
CLI::Option* AddParsed(CLI::App& app, const std::string& flag, Target& target, Parse parse,
                       const std::string& help) {
  return app.add_option_function<std::string>(
      flag,
      [flag, &target, parse](const std::string& text) {
        target = About(flag, [&] { return parse(text); });
      },
      help);
}

/// False if the help or the version was asked for, and has been printed. Throws kInvalidArgument.
inline bool ParseCommandLine(CLI::App& app, int argc, const char* const* argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& success) {
    app.exit(success);
    return false;
  } catch (const CLI::ParseError& error) {
    Refuse(Escape(error.what()), "; see --help");
  }
}

}  // namespace gemm
