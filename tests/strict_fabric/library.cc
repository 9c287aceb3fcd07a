// libfabric's symbols, each passed on to the real library.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <string_view>

#include "tests/strict_fabric/objects.h"
#include "tests/strict_fabric/rules.h"

namespace muster::strict_fabric {
namespace {

#if defined(__aarch64__)
constexpr char kDebianLibrary[] = "/usr/lib/aarch64-linux-gnu/libfabric.so.1";
#else
constexpr char kDebianLibrary[] = "/usr/lib/x86_64-linux-gnu/libfabric.so.1";
#endif

void* RealSymbol(const char* name) {
  static void* const kLibrary = [] {
    void* library = dlopen(Setting("STRICT_FABRIC_REAL", kDebianLibrary).c_str(), RTLD_NOW);
    if (library == nullptr) Require(false, dlerror());
    return library;
  }();
  return dlsym(kLibrary, name);
}

}  // namespace
}  // namespace muster::strict_fabric

#define REAL(function) \
  reinterpret_cast<decltype(&(function))>(muster::strict_fabric::RealSymbol(#function))
#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  const int result = REAL(fi_fabric)(attr, fabric, context);
  if (result == 0 && std::string_view(attr->prov_name) == "efa") {
    muster::strict_fabric::Watch(**fabric);
  }
  return result;
}

EXPORTED int fi_getinfo(uint32_t version, const char* node, const char* service, uint64_t flags,
                        const fi_info* hints, fi_info** info) {
  return REAL(fi_getinfo)(version, node, service, flags, hints, info);
}
EXPORTED fi_info* fi_dupinfo(const fi_info* info) { return REAL(fi_dupinfo)(info); }
EXPORTED void fi_freeinfo(fi_info* info) { REAL(fi_freeinfo)(info); }
EXPORTED const char* fi_strerror(int errnum) { return REAL(fi_strerror)(errnum); }
EXPORTED uint32_t fi_version() { return REAL(fi_version)(); }
