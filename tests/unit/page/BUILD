cc_test(
    name = "page_test",
    size = "small",
    srcs = ["page_test.cc"],
    deps = [
        "//proto/page",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:protobuf",
    ],
)
