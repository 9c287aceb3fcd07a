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
        "//client/runtime:daemon_socket",
        "//config:settings",
        "//daemon/root:embedded",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)
