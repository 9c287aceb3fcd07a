// Reads the files that users name: as bytes, as text, or as a secret.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::config {

inline constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Every error names the file. The code is NotFound if the file is absent, OutOfRange if it has more
// than `max_bytes`, and otherwise InvalidArgument. A pipe gets ten seconds to deliver.
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes);

// The text of a UTF-8 file, without its byte-order mark and with '\n' for every line ending. A file
// in another encoding is an error.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// The file's bytes, as they are but for WithoutLineEnding.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

// Drops one final LF, CRLF or CR, which `echo` and editors add to a secret unasked.
absl::string_view WithoutLineEnding(absl::string_view secret);

// Whether `secret` is text with a space, a quote or a byte-order mark around it. Such bytes count
// as part of the secret, which is seldom what the user meant.
bool IsPaddedSecret(absl::string_view secret);

}  // namespace muster::config
