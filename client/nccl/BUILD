cc_library(
    name = "profiler",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//client:headers"],
    alwayslink = True,
)

# NCCL closes its profiler with the last communicator, and the exit handler must outlive that.
cc_binary(
    name = "libnccl-profiler-muster.so",
    srcs = ["//client:libmuster.so"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-rpath,$$ORIGIN",
        "-Wl,-z,defs",
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        ":profiler",
    ],
)
