cc_library(
    name = "run",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client:headers",
        "//client/capi",
        "//client/cli:command",
        "//client/observe",
        "//client/runtime:daemon_socket",
        "//config:settings",
        "//config:text",
        "//daemon/root:embedded",
        "//proto/archive",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)
