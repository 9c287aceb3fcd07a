# libmuster in static form, for the CLI and for tests.
cc_library(
    name = "capi",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkstatic = True,
    visibility = [
        "//client:__pkg__",
        "//client/cli:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client/comm",
        "//client/core",
        "//client/device",
        "//client/job",
        "//client/observe",
        "//collectives/transport/shm:allocation",
        "//daemon/root:embedded",
        "//proto/net:root_info",
        "//proto/report",
        "//proto/wire:clock",
        "//third_party:absl",
    ],
    alwayslink = True,
)
