# Pure: events and the time in, effects out.
cc_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/capi:__pkg__",
        "//client/comm:__pkg__",
        "//client/links:__pkg__",
        "//client/runtime:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client:headers",
        "//config:address",
        "//config:log_level",
        "//config:settings",
        "//proto:wire_proto",
        "//proto/diagnosis",
        "//proto/net:ip",
        "//proto/net:target",
        "//proto/report",
        "//proto/wire:clock",
        "//proto/wire:cluster_table",
        "//proto/wire:framing",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
