#include "client/cli/query/page_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "proto/net/socket.h"
#include "proto/page/page.h"

namespace muster::cli {
namespace {

namespace fs = std::filesystem;

// Closes `file`. False with errno set, if not all of `bytes` reached it.
bool WriteAndClose(int file, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0) break;
    bytes.remove_prefix(written);
  }
  // A network file system may report a full disk only at close.
  return close(file) == 0 && bytes.empty();
}

}  // namespace

absl::Status WritePage(const std::string& path, const v1::Report& report,
                       const v1::Picture& picture) {
  const auto failure = [&path](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("--html: cannot write ", path, ": ", why));
  };
  // The rename would put the page in the place of a device or a link, such as /dev/stdout.
  std::error_code ignored;
  if (const fs::file_status old = fs::symlink_status(path, ignored);
      fs::exists(old) && !fs::is_regular_file(old)) {
    return failure("it is not a regular file");
  }
  const std::string html = page::RenderJob(report, picture, page::Medium::kFile);
  // A new file, because others may own the old one or have it open. mkostemp gives it mode 0600.
  std::string partial = fs::path(path).replace_filename(".muster-XXXXXX");
  const int file = mkostemp(partial.data(), O_CLOEXEC);
  if (file < 0) return failure(net::ErrorText(errno));
  if (WriteAndClose(file, html) && rename(partial.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  unlink(partial.c_str());
  return failure(net::ErrorText(error));
}

}  // namespace muster::cli
