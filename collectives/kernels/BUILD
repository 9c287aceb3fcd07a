cc_library(
    name = "kernels",
    srcs = ["reducer.cc"],
    hdrs = [
        "float_mode.h",
        "reducer.h",
    ],
    copts = [
        "-fopenmp-simd",
        "-fno-trapping-math",
    ],
    visibility = [
        "//collectives/planning:__pkg__",
        "//collectives/runtime:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//collectives:call",
        "//collectives/algorithms:buffer",
    ],
)
