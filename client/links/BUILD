cc_library(
    name = "links",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/comm:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client/core",
        "//client/runtime",
        "//client/runtime:daemon_socket",
        "//config:address",
        "//daemon/root:embedded",
        "//proto/journal",
        "//proto/net",
        "//proto/report",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
