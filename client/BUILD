cc_library(
    name = "headers",
    hdrs = glob(["include/muster/*"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)

# It cannot be unloaded, since its threads and its exit handler would outlive the code.
cc_binary(
    name = "libmuster.so",
    linkopts = [
        "-Wl,-soname,libmuster.so.0",
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-z,defs",
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "exports.lds",
        "//client/capi",
    ],
)
