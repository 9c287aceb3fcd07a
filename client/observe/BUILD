# The observed process's half of the observer.
cc_library(
    name = "observe",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/capi:__pkg__",
        "//client/cli/run:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client:headers",
        "//client/runtime",
        "//config:settings",
        "//proto:observer_proto",
        "//proto/journal",
        "//proto/net",
        "//proto/process",
        "//proto/report",
        "//third_party:absl",
    ],
)
