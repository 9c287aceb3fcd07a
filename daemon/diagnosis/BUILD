# Pure: evidence in, findings out.
cc_library(
    name = "diagnosis",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client:__pkg__",
        "//daemon:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//config:hosts",
        "//proto:rank_set",
        "//proto:report",
        "//proto:wire_proto",
        "//third_party:absl",
    ],
)
