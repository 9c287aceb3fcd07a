cc_test(
    name = "requests_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = ["//tests/cuda_driver:libcuda.so.1"],
    linkopts = ["-ldl"],
    deps = [
        "//client:headers",
        "//client/capi",
        "//tests/unit/collectives:program",
        "//third_party:gtest",
    ],
)
