#include <CLI/CLI.hpp>
#include <cstdio>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "server/cli/flags.h"
#include "server/grpc/grpc_server.h"
#include "server/process.h"

namespace boxserve::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

// Values are parsed in the callback, since CLI11 ignores a variable that fails a validator.
void AddFlag(CLI::App& app, const Flag& flag) {
  const auto set = [&flag](const CLI::results_t& texts) {
    try {
      for (const std::string& text : texts) flag.value.set(text);
    } catch (const Error& error) {
      const std::string also = flag.variable.empty() ? "" : " (or " + flag.variable + ")";
      throw CLI::ValidationError(flag.name + also, error.what());
    }
    return true;
  };
  const bool positional = !flag.name.starts_with("--");
  CLI::Option* option = app.add_option(flag.name, set, flag.help);
  option->type_name(flag.value.type)->default_str(flag.value.initial)->envname(flag.variable);
  if (positional) {
    option->required();
    if (flag.value.count == Value::Count::kMany) option->expected(1, -1)->allow_extra_args();
    return;
  }
  option->group(flag.group);
  if (flag.value.count == Value::Count::kMany) {
    option->take_all();
  } else {
    option->take_last();
  }
  if (flag.value.count == Value::Count::kNone) option->expected(0);
}

int Main(int argc, char** argv) {
  const std::vector<Command> commands = Commands();
  CLI::App app("Serves TorchScript and ONNX detectors over gRPC and HTTP.", "boxserve");
  app.set_version_flag("--version", "boxserve " BOXSERVE_VERSION " (" BOXSERVE_FLAVOR ")");
  app.footer(
      "Messages name pages of the manual, such as docs/models.md. They are in boxserve's "
      "source, and pip installs them in share/doc/boxserve, beside this program's folder.");
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.help);
    for (const Flag& flag : command.flags) AddFlag(subcommand, flag);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisused;
  }

  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    try {
      return command.run();
    } catch (const std::exception& error) {
      if (command.name == "serve" && log::Enabled(log::Level::kError)) {
        log::Write(log::Level::kError, error.what());
      } else {
        fmt::print(stderr, "boxserve {}: {}\n", command.name, Printable(error.what()));
      }
      return kFailed;
    }
  }
  std::fputs(app.help().c_str(), stderr);
  return kMisused;
}

}  // namespace
}  // namespace boxserve::cli

int main(int argc, char** argv) {
  boxserve::TuneProcess();
  boxserve::RouteLibraryLogs();
  return boxserve::cli::Main(argc, argv);
}
