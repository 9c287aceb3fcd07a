#include "collectives/tuner/plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <optional>
#include <type_traits>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster::collectives {
namespace {

int Init(tuner_init_v2 init, Plugin::Setup& setup, void** context) {
  return init(setup.ranks, setup.nodes, setup.log, context);
}

int Init(tuner_init_v5 init, Plugin::Setup& setup, void** context) {
  return init(context, setup.communicator, setup.ranks, setup.nodes, setup.log, &setup.domains,
              &setup.constants);
}

template <typename Table>
int Choose(const Table& table, void* context, int collective, size_t bytes, int operations,
           CostTable& costs, int* channels) {
  if constexpr (std::is_same_v<Table, tuner_v2>) {
    int algorithm = -1;
    int protocol = -1;
    const int result = table.choose(context, collective, bytes, /*collnet=*/0, /*nvls=*/0,
                                    operations, &algorithm, &protocol, channels);
    if (algorithm >= 0 && algorithm < TUNER_ALGORITHMS && protocol >= 0 &&
        protocol < TUNER_PROTOCOLS) {
      costs[CellOf(algorithm, protocol)] = 0;
    }
    return result;
  } else if constexpr (std::is_same_v<Table, tuner_v3>) {
    return table.choose(context, collective, bytes, operations, costs.data(), TUNER_ALGORITHMS,
                        TUNER_PROTOCOLS, channels);
  } else {
    // Always say "not registered": registration can differ between ranks, and the choice must not.
    return table.choose(context, collective, bytes, operations, costs.data(), TUNER_ALGORITHMS,
                        TUNER_PROTOCOLS, /*registered=*/0, channels);
  }
}

template <typename Table>
std::optional<Plugin> Bind(void* library, int version) {
  const auto* table =
      static_cast<const Table*>(dlsym(library, absl::StrCat("ncclTunerPlugin_v", version).c_str()));
  if (table == nullptr || table->init == nullptr || table->choose == nullptr) return std::nullopt;
  return Plugin{.name = table->name != nullptr ? table->name : "unnamed",
                .version = version,
                .init = [table](Plugin::Setup& setup,
                                void** context) { return Init(table->init, setup, context); },
                .choose = [table](auto&&... arguments) { return Choose(*table, arguments...); },
                .finalize = table->finalize};
}

std::optional<Plugin> BindNewest(void* library) {
  std::optional<Plugin> plugin = Bind<tuner_v6>(library, 6);
  if (!plugin.has_value()) plugin = Bind<tuner_v5>(library, 5);
  if (!plugin.has_value()) plugin = Bind<tuner_v4>(library, 4);
  if (!plugin.has_value()) plugin = Bind<tuner_v3>(library, 3);
  if (!plugin.has_value()) plugin = Bind<tuner_v2>(library, 2);
  return plugin;
}

// The folder of the file that holds this code: libmuster, or a program that has it linked in.
std::filesystem::path OwnFolder() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&OwnFolder), &self) == 0) return {};
  const std::filesystem::path path = self.dli_fname;
  if (path.filename().string().starts_with("libmuster")) return path.parent_path();
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

// The files to try for `name`, in order. An empty path stands for the main program.
std::vector<std::string> Candidates(const std::string& name) {
  if (absl::StartsWithIgnoreCase("STATIC_PLUGIN", name)) return {""};
  std::vector<std::string> files = {name};
  if (absl::StrContains(name, "/")) return files;
  if (!name.starts_with("lib") || !name.ends_with(".so")) {
    files.push_back(absl::StrCat("libnccl-tuner-", name, ".so"));
  }
  // Muster's own plugins are installed beside libmuster.
  if (const std::filesystem::path folder = OwnFolder(); !folder.empty()) {
    files.push_back((folder.filename() == "bin" ? folder / "../lib" : folder) / files.back());
  }
  return files;
}

}  // namespace

absl::StatusOr<Plugin> Plugin::Load(const std::string& name) {
  std::vector<std::string> reasons;
  for (const std::string& file : Candidates(name)) {
    void* library = dlopen(file.empty() ? nullptr : file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      reasons.emplace_back(dlerror());
      continue;
    }
    const std::string shown = file.empty() ? "the main program" : file;
    if (std::optional<Plugin> plugin = BindNewest(library); plugin.has_value()) {
      plugin->file = shown;
      return *std::move(plugin);
    }
    reasons.push_back(absl::StrCat(shown, " exports none of ncclTunerPlugin_v2 to _v6"));
  }
  return absl::NotFoundError(absl::StrJoin(reasons, "; "));
}

}  // namespace muster::collectives
