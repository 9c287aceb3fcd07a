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
    # As a source, the library would add a folder of Bazel's to the run-time search path.
    additional_linker_inputs = ["//client:libmuster.so"],
    linkopts = [
        "$(location //client:libmuster.so)",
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
