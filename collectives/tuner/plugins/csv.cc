// A tuner plugin that follows the rules in NCCL_TUNER_CONFIG_FILE. NCCL can load it too, so
// it links nothing but the C++ runtime, and shares no code with config/.
#include <boost/locale/encoding_utf.hpp>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "collectives/tuner/abi.h"
#include "collectives/tuner/plugins/rules.h"

namespace muster::collectives {
namespace {

using Rules = std::vector<TuningRule>;

constexpr size_t kMaxFileBytes = size_t{4} << 20;

// Returns why the file cannot be used, or "" once `text` holds its content.
std::string ReadText(const char* path, std::string& text) {
  // Opening a pipe could block init for ever, and only one rank would get its content.
  if (std::error_code ignored; std::filesystem::is_fifo(path, ignored)) return "this is a pipe";
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path, "rbe"));
  if (file == nullptr) return std::generic_category().message(errno);
  text.resize(kMaxFileBytes + 1);
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (std::ferror(file.get()) != 0) return std::generic_category().message(errno);
  if (text.size() > kMaxFileBytes) return std::generic_category().message(EFBIG);
  // The conversion drops whatever is not UTF-8. NULs give away UTF-16 and workbooks.
  if (text.find('\0') != std::string::npos || boost::locale::conv::utf_to_utf<char>(text) != text) {
    return "this is not UTF-8 text; save it as UTF-8 CSV";
  }
  return "";
}

bool Matches(int wanted, size_t actual) {
  return wanted == TuningRule::kAny || static_cast<size_t>(wanted) == actual;
}

int Load(size_t ranks, size_t nodes, tuner_logger logger, void** context) {
  const char* named = std::getenv("NCCL_TUNER_CONFIG_FILE");
  const char* path = named != nullptr && *named != '\0' ? named : "nccl_tuner.conf";
  const auto log = [&](int level, const std::string& text) {
    logger(level, TUNER_LOG_FLAG_TUNING, __FILE__, __LINE__, "%s: %s", path, text.c_str());
  };
  std::string content;
  if (const std::string failure = ReadText(path, content); !failure.empty()) {
    log(TUNER_LOG_WARN, failure + " (NCCL_TUNER_CONFIG_FILE names the file of rules)");
    return TUNER_SYSTEM_ERROR;
  }
  auto [rules, problems] = ParseTuningRules(content);
  for (const std::string& problem : problems) log(TUNER_LOG_WARN, problem);
  const size_t all = rules.size();
  std::erase_if(rules, [&](const TuningRule& rule) {
    return !Matches(rule.ranks, ranks) || !Matches(rule.nodes, nodes);
  });
  log(all == 0 ? TUNER_LOG_WARN : TUNER_LOG_INFO,
      std::to_string(all) + " rules, " + std::to_string(rules.size()) + " for this communicator");
  *context = new Rules(std::move(rules));
  return TUNER_SUCCESS;
}

int Init(size_t ranks, size_t nodes, tuner_logger logger, void** context) {
  try {
    return Load(ranks, nodes, logger, context);
  } catch (const std::exception&) {
    return TUNER_SYSTEM_ERROR;
  }
}

int InitV5(void** context, uint64_t /*communicator*/, size_t ranks, size_t nodes,
           tuner_logger logger, tuner_domains* /*domains*/, tuner_constants* /*constants*/) {
  return Init(ranks, nodes, logger, context);
}

int Choose(void* context, int collective, size_t bytes, int operations, float* costs,
           int algorithms, int protocols, int registered, int* channels) {
  for (const TuningRule& rule : *static_cast<const Rules*>(context)) {
    if (rule.collective != collective || bytes < rule.min_bytes || bytes > rule.max_bytes ||
        !Matches(rule.operations, operations) || !Matches(rule.registered, registered) ||
        rule.algorithm >= algorithms || rule.protocol >= protocols) {
      continue;
    }
    float& cost = costs[rule.algorithm * protocols + rule.protocol];
    if (cost == TUNER_IGNORE) continue;
    cost = 0;
    if (rule.channels != TuningRule::kAny) *channels = rule.channels;
    break;
  }
  return TUNER_SUCCESS;
}

int Finalize(void* context) {
  delete static_cast<Rules*>(context);
  return TUNER_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" TUNER_EXPORT const tuner_v4 ncclTunerPlugin_v4 = {"muster-csv", Init, Choose, Finalize};
extern "C" TUNER_EXPORT const tuner_v6 ncclTunerPlugin_v6 = {"muster-csv", InitV5, Choose, Finalize,
                                                             nullptr};
// NOLINTEND(readability-identifier-naming)

}  // namespace muster::collectives
