#include "client/runtime/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>
#include <optional>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"

namespace muster::client {

struct Log::Sink {
  void Write(LogLevel level, absl::string_view who, absl::string_view text) {
    if (level > most) return;
    constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::err, spdlog::level::warn,
                                                     spdlog::level::info, spdlog::level::trace};
    const std::string line = proto::Printable(absl::StrCat(who, text));
    const std::lock_guard lock(mutex);
    if (callback != nullptr) callback(context, static_cast<muster_log_level>(level), line.c_str());
    if (console) console->log(kLevels[static_cast<int>(level)], spdlog::string_view_t(line));
  }

  LogLevel most = LogLevel::kWarn;
  std::mutex mutex;
  muster_log_fn callback = nullptr;
  void* context = nullptr;
  std::optional<spdlog::logger> console;
};

Log::Log(LogLevel level, std::string who, muster_log_fn callback, void* context)
    : who_(std::move(who)), sink_(std::make_shared<Sink>()) {
  sink_->most = level;
  sink_->callback = callback;
  sink_->context = context;
  if (callback != nullptr) return;
  // Unregistered, and without spdlog's process-wide console lock, which a fork could inherit held.
  spdlog::logger& console =
      sink_->console.emplace("muster", std::make_shared<spdlog::sinks::stderr_sink_st>());
  console.set_pattern("%Y-%m-%dT%H:%M:%S.%eZ muster[%P] %l: %v", spdlog::pattern_time_type::utc);
  console.set_level(spdlog::level::trace);
  console.set_error_handler([](const std::string&) {});  // With stderr gone, nobody can be told.
}

Log::~Log() {
  const std::lock_guard lock(sink_->mutex);
  sink_->callback = nullptr;
}

void Log::Write(LogLevel level, absl::string_view text) { sink_->Write(level, who_, text); }

std::function<void(LogLevel, const std::string&)> Log::ForRoot() const {
  return [sink = sink_](LogLevel level, const std::string& line) { sink->Write(level, "", line); };
}

}  // namespace muster::client
