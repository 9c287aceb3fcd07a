#include "collectives/transport/ofi/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collectives/transport/ofi/efa_settings.h"

namespace muster::collectives::ofi {
namespace {

// setenv may free the array that another thread's getenv is reading. This leaves the old one be.
void SetDefaultVariable(const char* name, const char* assignment) {
  if (std::getenv(name) != nullptr) return;
  static auto* const environments = new std::list<std::vector<char*>>;  // Never freed.
  std::vector<char*>* extended = &environments->emplace_back();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    extended->push_back(*entry);
  }
  extended->push_back(const_cast<char*>(assignment));
  extended->push_back(nullptr);
  __atomic_store_n(&environ, extended->data(), __ATOMIC_RELEASE);
}

// On the caller's thread, where it cannot race with the caller's own use of setenv.
void PrepareEnvironment() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Or else a dependency of Debian's build takes over six signals as it loads.
    SetDefaultVariable("IPATH_NO_BACKTRACE", "IPATH_NO_BACKTRACE=1");
    // Or else, on some hosts, the efa provider aborts the process at its next fork(). Other hosts
    // ignore the variable. Along with huge pages, the variable itself would make the provider
    // abort.
    if (!FabricFlagIsOn("FI_EFA_USE_HUGE_PAGE")) {
      SetDefaultVariable("FI_EFA_FORK_SAFE", "FI_EFA_FORK_SAFE=1");
    }
  });
}

template <typename Function>
bool Find(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  return function != nullptr;
}

// AWS's build comes before the distribution's, which is older, and may not drive the host's
// devices. But a libfabric that the user has chosen, or that the process already has, comes first.
std::string ChooseFile() {
  constexpr char kName[] = "libfabric.so.1";
  if (dlopen(kName, RTLD_NOW | RTLD_NOLOAD) != nullptr) return kName;
  const auto has_it = [&](absl::string_view folder) {
    return access(absl::StrCat(folder, "/", kName).c_str(), F_OK) == 0;
  };
  const char* chosen = std::getenv("LD_LIBRARY_PATH");
  for (const absl::string_view folder :
       absl::StrSplit(chosen == nullptr ? "" : chosen, ':', absl::SkipEmpty())) {
    if (has_it(folder)) return kName;
  }
  for (const char* folder : {"/opt/amazon/efa/lib64", "/opt/amazon/efa/lib"}) {
    if (has_it(folder)) return absl::StrCat(folder, "/", kName);
  }
  return kName;
}

absl::StatusOr<Library> Open() {
  void* handle = dlopen(ChooseFile().c_str(), RTLD_NOW | RTLD_LOCAL);
  Library library;
  decltype(&fi_version) version = nullptr;
  if (handle == nullptr || !Find(handle, "fi_getinfo", library.getinfo) ||
      !Find(handle, "fi_dupinfo", library.dupinfo) ||
      !Find(handle, "fi_freeinfo", library.freeinfo) ||
      !Find(handle, "fi_fabric", library.fabric) ||
      !Find(handle, "fi_strerror", library.strerror) || !Find(handle, "fi_version", version)) {
    return absl::UnavailableError(absl::StrCat("cannot load libfabric: ", dlerror()));
  }
  library.version = version();
  return library;
}

// The first query starts every provider, which is a third of the wait.
void WarmUp(const std::string& provider) {
  const absl::StatusOr<const Library*> library = LoadLibrary();
  if (!library.ok()) return;
  const Info hints((*library)->dupinfo(nullptr));
  if (hints == nullptr) return;
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  fi_info* found = nullptr;
  if (GetInfo(**library, *hints, &found) == 0) (*library)->freeinfo(found);
}

// Holds up exit() until loading is over, since the library's destructors must not overtake it.
class Preloader {
 public:
  explicit Preloader(const std::string& provider)
      : thread_(StartQuietThread([provider] { WarmUp(provider); })) {}
  Preloader(const Preloader&) = delete;
  Preloader& operator=(const Preloader&) = delete;
  ~Preloader() {
    if (getpid() == pid_) {
      thread_.join();
    } else {
      thread_.detach();
    }
  }

 private:
  pid_t pid_ = getpid();
  std::thread thread_;
};

}  // namespace

absl::StatusOr<const Library*> LoadLibrary() {
  PrepareEnvironment();
  static const auto* const library = new absl::StatusOr<Library>(Open());
  if (!library->ok()) return library->status();
  return &**library;
}

int GetInfo(const Library& library, const fi_info& hints, fi_info** found) {
  // From 1.18 older EFA devices use RDMA by default. No structure that we pass grew before 1.20.
  constexpr uint32_t kWantedApi = FI_VERSION(1, 18);
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return library.getinfo(std::min(library.version, kWantedApi), nullptr, nullptr, 0, &hints, found);
}

void PreloadLibrary(const std::string& provider) {
  PrepareEnvironment();
  static const Preloader preloader(provider);
}

std::thread StartQuietThread(std::function<void()> body) {
  struct Blocked {
    Blocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  };
  const Blocked blocked;
  return std::thread(std::move(body));
}

std::string ErrorText(int64_t code) {
  return (*LoadLibrary())->strerror(static_cast<int>(std::abs(code)));
}

void InfoDeleter::operator()(fi_info* info) const { (*LoadLibrary())->freeinfo(info); }

}  // namespace muster::collectives::ofi
