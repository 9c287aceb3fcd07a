# Pure: evidence in, findings out. Roots and ranks both run it.
cc_library(
    name = "diagnosis",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/comm:__pkg__",
        "//client/core:__pkg__",
        "//daemon/observer/core:__pkg__",
        "//daemon/root/core:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:address",
        "//config:hosts",
        "//proto:wire_proto",
        "//proto/net:ip",
        "//proto/report",
        "//proto/wire:clock",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
