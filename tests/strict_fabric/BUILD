# Put its folder in LD_LIBRARY_PATH. See rules.h.
cc_binary(
    name = "libfabric.so.1",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = [
        "-ldl",
        "-Wl,-soname,libfabric.so.1",
    ],
    linkshared = True,
    visibility = ["//tests:__subpackages__"],
)
