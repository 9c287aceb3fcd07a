cc_library(
    name = "bootstrap",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//client/cli:__pkg__"],
    deps = [
        "//client/cli:command",
        "//daemon/net",
        "//daemon/rendezvous:table",
        "//daemon/root:embedded",
        "//proto:report",
        "//third_party:absl",
    ],
)
