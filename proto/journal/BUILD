# How an observed process reaches its host's observer, and the memory through which it reports.
cc_library(
    name = "journal",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/cli/query:__pkg__",
        "//client/job:__pkg__",
        "//client/links:__pkg__",
        "//client/observe:__pkg__",
        "//daemon/observer:__pkg__",
        "//daemon/root:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:settings",
        "//proto:observer_proto",
        "//proto/net",
        "//third_party:absl",
    ],
)
