cc_library(
    name = "allocation",
    srcs = ["allocation.cc"],
    hdrs = ["allocation.h"],
    visibility = [
        "//client/capi:__pkg__",
        "//collectives/links:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//collectives/transport",
        "//third_party:absl",
    ],
)

cc_library(
    name = "shm",
    srcs = [
        "board.cc",
        "board.h",
        "handoff.h",
        "peer_socket.cc",
        "peer_socket.h",
        "shares.cc",
        "shares.h",
        "shm.cc",
        "slot_ring.cc",
        "slot_ring.h",
        "slot_writer.cc",
        "slot_writer.h",
    ],
    hdrs = ["shm.h"],
    visibility = ["//collectives/transport:__pkg__"],
    deps = [
        ":allocation",
        "//collectives:call",
        "//collectives/kernels",
        "//collectives/transport",
        "//third_party:absl",
    ],
)
