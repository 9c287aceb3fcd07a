# Pure: journals' events in, snapshots out; and snapshots in, reports out.
cc_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//daemon/observer:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client:headers",
        "//config:hosts",
        "//config:limits",
        "//config:settings",
        "//proto:observer_proto",
        "//proto/archive",
        "//proto/diagnosis",
        "//proto/history",
        "//proto/report",
        "//proto/wire:clock",
        "//proto/wire:timeouts",
        "//third_party:absl",
        "//third_party:boost",
    ],
)
