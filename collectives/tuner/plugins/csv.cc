// A tuner plugin that follows the rules in NCCL_TUNER_CONFIG_FILE. It needs only the C++ runtime.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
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

std::error_code ReadFile(const char* path, std::string& bytes) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path, "rbe"));
  if (file == nullptr) return {errno, std::generic_category()};
  bytes.resize(kMaxFileBytes + 1);
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) return {errno, std::generic_category()};
  return {bytes.size() > kMaxFileBytes ? EFBIG : 0, std::generic_category()};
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
  std::string bytes;
  std::string failure;
  if (const std::error_code error = ReadFile(path, bytes)) failure = error.message();
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0")) {
    failure = "this is a workbook; save it as CSV";
  }
  if (!failure.empty()) {
    log(TUNER_LOG_WARN, failure + " (NCCL_TUNER_CONFIG_FILE names the file of rules)");
    return TUNER_SYSTEM_ERROR;
  }
  auto [rules, problems] = ParseTuningRules(bytes);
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
