#include "daemon/agent/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"

namespace muster::agent {
namespace {

// Both arrays are indexed by LogLevel.
constexpr std::array kLevels = {spdlog::level::err, spdlog::level::warn, spdlog::level::info,
                                spdlog::level::trace};
constexpr std::array kPriorities = {"<3>", "<4>", "<6>", "<7>"};  // As in syslog.

bool StderrIsJournal() {
  struct stat file{};
  return fstat(STDERR_FILENO, &file) == 0 &&
         config::ReadEnvironment()["JOURNAL_STREAM"] == absl::StrCat(file.st_dev, ":", file.st_ino);
}

struct Logger {
  Logger() { log.set_pattern(journal ? "%v" : "%Y-%m-%d %T.%e musterd %l: %v"); }

  bool journal = StderrIsJournal();
  spdlog::logger log{"musterd", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
};

Logger& TheLogger() {
  static Logger& logger = *new Logger;
  return logger;
}

}  // namespace

void SetLogLevel(LogLevel level) { TheLogger().log.set_level(kLevels[static_cast<size_t>(level)]); }

void Log(LogLevel level, absl::string_view line) {
  Logger& logger = TheLogger();
  const auto index = static_cast<size_t>(level);
  if (!logger.log.should_log(kLevels[index])) return;
  const std::string text =
      absl::StrCat(logger.journal ? kPriorities[index] : "", proto::Printable(line));
  logger.log.log(kLevels[index], spdlog::string_view_t(text));
}

}  // namespace muster::agent
