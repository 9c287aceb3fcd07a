# Pure: what happened in a run, in which order, and how several accounts of one run become one.
cc_library(
    name = "history",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client/cli:__subpackages__",
        "//daemon:__subpackages__",
        "//proto/archive:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto:store_proto",
        "//proto:wire_proto",
        "//proto/report",
        "//proto/wire:clock",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
