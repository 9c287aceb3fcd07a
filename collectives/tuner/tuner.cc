#include "collectives/tuner/tuner.h"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace muster::collectives {
namespace {

struct Offer {
  size_t cell;
  Algorithm algorithm;
  Protocol protocol;
  const char* name;
};

// The offers are in the order of their cells in the cost table, because NCCL breaks ties that way.
constexpr std::array<Offer, 4> kOffers = {{
    {CellOf(TUNER_RING, TUNER_LL), Algorithm::kRing, Protocol::kEager, "ring, eager"},
    {CellOf(TUNER_RING, TUNER_SIMPLE), Algorithm::kRing, Protocol::kPipelined, "ring, pipelined"},
    {CellOf(TUNER_PAT, TUNER_LL), Algorithm::kRdh, Protocol::kEager, "rdh, eager"},
    {CellOf(TUNER_PAT, TUNER_SIMPLE), Algorithm::kRdh, Protocol::kPipelined, "rdh, pipelined"},
}};

Tuner::Log LogOf(const EngineOptions& options) {
  return [log = options.log, most = options.log_level](LogLevel level, const std::string& text) {
    if (log && level <= most) log(level, text);
  };
}

// A plugin's logger has no context argument, so `caller` holds the log of the call in progress.
thread_local const Tuner::Log* caller = nullptr;

class Calling {
 public:
  explicit Calling(const Tuner::Log& log) { caller = &log; }
  Calling(const Calling&) = delete;
  Calling& operator=(const Calling&) = delete;
  ~Calling() { caller = nullptr; }
};

// NOLINTNEXTLINE(cert-dcl50-cpp): the plugins' interface is variadic.
void LogForPlugin(int level, unsigned long /*flags*/, const char* /*file*/, int /*line*/,
                  const char* format, ...) {
  std::array<char, 1024> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  const std::string line = absl::StrCat("tuner: ", absl::StripAsciiWhitespace(text.data()));
  LogLevel ours = level == TUNER_LOG_TRACE ? LogLevel::kTrace : LogLevel::kInfo;
  if (level == TUNER_LOG_WARN || level == TUNER_LOG_ABORT) ours = LogLevel::kWarn;
  if (caller != nullptr) {
    (*caller)(ours, line);
  } else if (ours == LogLevel::kWarn) {
    std::fprintf(stderr, "muster %s\n", line.c_str());
  }
}

// NCCL tunes only these five collectives. A plugin may index an array by the value, so no other is
// ever passed.
std::optional<int> CollectiveOf(Kind kind) {
  switch (kind) {
    case Kind::kBroadcast:
      return TUNER_BROADCAST;
    case Kind::kReduce:
      return TUNER_REDUCE;
    case Kind::kAllGather:
      return TUNER_ALL_GATHER;
    case Kind::kReduceScatter:
      return TUNER_REDUCE_SCATTER;
    case Kind::kAllReduce:
      return TUNER_ALL_REDUCE;
    default:
      return std::nullopt;
  }
}

size_t BytesOf(const Signature& signature, size_t ranks) {
  const bool per_rank =
      signature.kind == Kind::kAllGather || signature.kind == Kind::kReduceScatter;
  return signature.count * SizeOf(signature.type) * (per_rank ? ranks : 1);
}

Plugin::Setup SetupFor(const EngineOptions& options) {
  std::vector<int> ranks_on(*std::max_element(options.host_of.begin(), options.host_of.end()) + 1);
  for (const int32_t host : options.host_of) ++ranks_on[host];
  const auto [fewest, most] = std::minmax_element(ranks_on.begin(), ranks_on.end());
  return {.communicator = options.communicator,
          .ranks = options.host_of.size(),
          .nodes = ranks_on.size(),
          .log = &LogForPlugin,
          .domains = {static_cast<int>(ranks_on.size()), *fewest, *most}};
}

struct Verdict {
  bool changed = false;
  const Offer* cheapest = nullptr;
};

// Finds the plugin's choice. Only cells that were on offer count, whatever it wrote to the others.
Verdict Judge(const CostTable& before, const CostTable& after) {
  Verdict verdict;
  for (const Offer& offer : kOffers) {
    if (before[offer.cell] < 0) continue;
    const float cost = after[offer.cell];
    verdict.changed |= cost != before[offer.cell];
    if (cost >= 0 && (verdict.cheapest == nullptr || cost < after[verdict.cheapest->cell])) {
      verdict.cheapest = &offer;
    }
  }
  return verdict;
}

}  // namespace

Tuner::Tuner(const EngineOptions& options, Plugin plugin)
    : log_(LogOf(options)), plugin_(std::move(plugin)), setup_(SetupFor(options)) {}

absl::StatusOr<std::unique_ptr<Tuner>> Tuner::Load(const EngineOptions& options) {
  const std::string& name = options.tuner_plugin;
  if (name.empty() || absl::EqualsIgnoreCase(name, "none")) return nullptr;
  const Log log = LogOf(options);
  const auto give_up = [&](absl::string_view why) {
    log(LogLevel::kWarn,
        absl::StrCat("tuner plugin ", name, " ", why, "; using the built-in model"));
    return nullptr;
  };
  absl::StatusOr<Plugin> plugin = Plugin::Load(name);
  if (!plugin.ok() && !options.tuner_plugin_borrowed) {
    return absl::InvalidArgumentError(
        absl::StrCat("MUSTER_TUNER_PLUGIN is \"", name,
                     "\", which cannot be loaded: ", plugin.status().message()));
  }
  if (!plugin.ok()) {
    return give_up(absl::StrCat("cannot be loaded (", plugin.status().message(), ")"));
  }
  log(LogLevel::kInfo,
      absl::StrCat("tuner plugin ", plugin->name, " (v", plugin->version, ") from ", plugin->file));
  std::unique_ptr<Tuner> tuner(new Tuner(options, *std::move(plugin)));
  const Calling calling(log);
  if (const int result = tuner->plugin_.init(tuner->setup_, &tuner->context_); result != 0) {
    return give_up(absl::StrCat("failed to start with error ", result));
  }
  tuner->started_ = true;
  return tuner;
}

Tuner::~Tuner() {
  if (!started_ || plugin_.finalize == nullptr) return;
  const Calling calling(log_);
  if (const int result = plugin_.finalize(context_); result != 0) {
    log_(LogLevel::kWarn,
         absl::StrCat("tuner plugin ", plugin_.name, " failed to finish with error ", result));
  }
}

void Tuner::WarnOnce(const Signature& signature, const std::string& problem) {
  log_(std::exchange(warned_, true) ? LogLevel::kInfo : LogLevel::kWarn,
       absl::StrCat("tuner plugin ", plugin_.name, " ", problem, " for ", Describe(signature),
                    "; using the built-in model"));
}

Choice Tuner::Choose(const Signature& signature, Choice own, int max_channels, const Cost& cost) {
  const std::optional<int> collective = CollectiveOf(signature.kind);
  if (!collective.has_value()) return own;
  CostTable before;
  before.fill(TUNER_IGNORE);
  for (const Offer& offer : kOffers) {
    // Keep each cost above 0, so that a 0 from the plugin is always a change, and always wins.
    if (const std::optional<double> time = cost(offer.algorithm, offer.protocol)) {
      before[offer.cell] = std::max(static_cast<float>(*time), 1e-3F);
    }
  }
  CostTable after = before;
  int channels = 0;
  const Calling calling(log_);
  const int result = plugin_.choose(context_, *collective, BytesOf(signature, setup_.ranks),
                                    /*operations=*/1, after, &channels);
  const Verdict verdict = Judge(before, after);
  if (result != 0 || (verdict.changed && verdict.cheapest == nullptr)) {
    WarnOnce(signature,
             result != 0 ? absl::StrCat("returned error ", result) : "left no usable algorithm");
    return own;
  }
  Choice choice = own;
  if (verdict.changed) {
    choice.algorithm = verdict.cheapest->algorithm;
    choice.protocol = verdict.cheapest->protocol;
  }
  if (channels > 0) choice.channels = std::min(channels, max_channels);
  log_(LogLevel::kInfo,
       absl::StrCat("tuner plugin ", plugin_.name, " for ", Describe(signature), ": ",
                    verdict.changed ? verdict.cheapest->name : "the built-in choice", ", channels ",
                    choice.channels));
  return choice;
}

}  // namespace muster::collectives
