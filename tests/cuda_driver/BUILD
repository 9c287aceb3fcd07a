cc_binary(
    name = "libcuda.so.1",
    testonly = True,
    srcs = ["driver.cc"],
    linkopts = ["-Wl,-soname,libcuda.so.1"],
    linkshared = True,
    visibility = ["//tests:__subpackages__"],
)
