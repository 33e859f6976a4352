#include "server/config_file.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <sstream>
#include <vector>

#include "common/base/text.h"
#include "common/os/settings_file.h"

namespace gemm {
namespace {

// "host-memory", which may be written "--host-memory" or "host_memory".
CLI::Option& OptionNamed(CLI::App& app, const std::string& key) {
  std::string name = key.substr(std::min(key.find_first_not_of('-'), key.size()));
  std::ranges::replace(name, '_', '-');
  CLI::Option* option = app.get_option_no_throw("--" + name);
  if (option != nullptr && option->get_configurable() && !option->get_envname().empty()) {
    return *option;
  }
  // The line is not repeated, in case this is a file of tokens.
  Refuse("it does not begin with a flag's name; write settings as in 'host-memory = 8GiB'");
}

bool MayRepeat(const CLI::Option& option) { return option.get_expected_max() > 1; }

// The library has parted the value at commas, or else at spaces.
std::string ValueOf(const CLI::ConfigItem& item, const CLI::Option& option) {
  const bool is_list = option.get_type_name() == "LIST" || MayRepeat(option);
  std::string value;
  for (const std::string& part : item.inputs) {
    if (!value.empty()) value += is_list ? ',' : ' ';
    value += part;
  }
  if (value.empty()) Refuse(Quote(item.name), " has no value");
  return value;
}

void Apply(CLI::App& app, const std::string& text) {
  std::map<CLI::Option*, std::vector<std::string>> values;
  int number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    // One line at a time, since versions of the library differ in how they join repeats.
    About(Cat("line ", ++number), [&] {
      if (Trim(line).starts_with('[')) Refuse("a config file has no sections");
      std::istringstream stream{std::string(line)};
      for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(stream)) {
        CLI::Option& option = OptionNamed(app, item.fullname());
        values[&option].push_back(ValueOf(item, option));
      }
    });
  }
  for (const auto& [option, given] : values) {
    if (given.size() > 1 && !MayRepeat(*option)) {
      Refuse(option->get_name(), " is set twice");
    }
    if (option->count() > 0) continue;
    option->add_result(given);
    option->run_callback();
  }
}

}  // namespace

void ApplyConfigFile(CLI::App& app, const std::string& path) {
  const std::string text = About("--config", [&] { return ReadSettingsFile(path); });
  About(Quote(path), [&] {
    try {
      Apply(app, text);
    } catch (const CLI::Error& error) {
      Refuse(Escape(error.what()));
    }
  });
}

}  // namespace gemm
