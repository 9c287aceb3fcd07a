# arm.py compiles this for both architectures. The target is for the linter.
cc_library(
    name = "digests",
    srcs = ["digests.c"],
    deps = ["//client:headers"],
)
