cc_binary(
    name = "rings",
    testonly = True,
    srcs = ["rings.cc"],
    deps = ["//collectives:ring_graph"],
)
