cc_library(
    name = "device",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = [
        "//client/capi:__pkg__",
        "//client/comm:__pkg__",
    ],
    deps = [
        "//collectives:engine",
        "//proto/report",
        "//proto/wire:clock",
        "//third_party:absl",
    ],
)
