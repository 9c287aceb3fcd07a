cc_library(
    name = "bootstrap",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//client/cli:__pkg__"],
    deps = [
        "//client/cli:command",
        "//daemon/root:embedded",
        "//proto:wire_proto",
        "//proto/net",
        "//proto/report",
        "//proto/wire:cluster_table",
        "//proto/wire:framing",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
