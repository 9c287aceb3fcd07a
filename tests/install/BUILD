# test_prefix.py builds this against an install. The target compiles and lints it.
cc_library(
    name = "cpp_api",
    testonly = True,
    srcs = ["cpp_api.cc"],
    deps = ["//client:headers"],
)
