package(default_visibility = [
    "//client:__subpackages__",
    "//daemon:__subpackages__",
    "//proto/archive:__pkg__",
    "//proto/diagnosis:__pkg__",
    "//proto/history:__pkg__",
    "//proto/net:__pkg__",
    "//proto/page:__pkg__",
    "//proto/process:__pkg__",
    "//tests:__subpackages__",
])

# Findings, their causes, and how reports are shown.
cc_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//config:hosts",
        "//proto:report_proto",
        "//third_party:absl",
        "//third_party:boost",
    ],
)
