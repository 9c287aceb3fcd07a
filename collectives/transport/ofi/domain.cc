#include "collectives/transport/ofi/domain.h"

#include <rdma/fi_errno.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {

absl::StatusOr<std::unique_ptr<Domain>> Domain::Open(Info info) {
  std::unique_ptr<Domain> opened(new Domain(std::move(info)));
  absl::Status status = OpenHandle("fi_fabric", opened->fabric_, [&](fid_fabric** out) {
    return (*LoadLibrary())->fabric(opened->info_->fabric_attr, out, nullptr);
  });
  if (!status.ok()) return status;
  status = OpenHandle("fi_domain", opened->domain_, [&](fid_domain** out) {
    return fi_domain(opened->fabric(), &opened->info(), out, nullptr);
  });
  if (!status.ok()) return status;
  return opened;
}

bool Domain::is_efa() const { return IsEfa(*info_); }

absl::StatusOr<Handle<fid_mr>> Domain::Register(std::span<const std::byte> bytes, uint64_t access) {
  fid_mr* region = nullptr;
  const int code =
      fi_mr_reg(get(), bytes.data(), bytes.size(), access, 0, next_key_++, 0, &region, nullptr);
  if (code == 0) return Handle<fid_mr>(region);
  const std::string call = absl::StrCat("cannot register ", bytes.size(), " bytes with ", name());
  if (code == -FI_EFAULT) return absl::InvalidArgumentError(call + ": it refuses their pages");
  return CallError(call, code);
}

}  // namespace muster::collectives::ofi
