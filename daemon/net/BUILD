# Framed, authenticated connections on an event loop: what roots, daemons and ranks all stand on.
cc_library(
    name = "net",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client:__subpackages__",
        "//daemon:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto:framing",
        "//proto:report",
        "//proto:wire_proto",
        "//third_party:absl",
        "//third_party:asio",
        "//third_party:crypto",
    ],
)
