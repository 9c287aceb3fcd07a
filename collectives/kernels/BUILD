cc_library(
    name = "kernels",
    srcs = [
        "kernels.cc",
        "reducer.cc",
    ],
    hdrs = [
        "float_mode.h",
        "kernels.h",
        "reducer.h",
    ],
    copts = [
        "-ffp-contract=off",
        "-fopenmp-simd",
        "-fno-trapping-math",
    ],
    visibility = [
        "//collectives/planning:__pkg__",
        "//collectives/runtime:__pkg__",
        "//collectives/transport/shm:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//collectives:call",
        "//collectives/algorithms:buffer",
        "//third_party:highway",
    ],
)
