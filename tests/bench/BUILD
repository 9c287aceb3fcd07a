cc_binary(
    name = "rings",
    testonly = True,
    srcs = ["rings.cc"],
    deps = ["//collectives/topology"],
)

cc_binary(
    name = "pingpong",
    testonly = True,
    srcs = ["pingpong.cc"],
    deps = ["//client/capi"],
)
