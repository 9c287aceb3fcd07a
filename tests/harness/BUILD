cc_library(
    name = "script",
    testonly = True,
    srcs = [
        "buffers.cc",
        "buffers.h",
        "rank.cc",
    ],
    deps = ["//client:headers"],
)

# Staged as libexec/rank, beside the installed library.
cc_binary(
    name = "rank",
    testonly = True,
    srcs = ["//client:libmuster.so"],
    linkopts = [
        "-pthread",
        "-Wl,-rpath,$$ORIGIN/../lib",
    ],
    deps = [":script"],
)
