# gRPC through its C API. Its C++ API would tie musterd to the very Abseil and protobuf that gRPC
# was built with, and Muster has its own.
cc_library(
    name = "rpc",
    srcs = glob(["*.cc"]) + ["handles.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["handles.h"],
    ),
    visibility = ["//daemon/admin:__pkg__"],
    deps = [
        "//proto/net",
        "//proto/wire:quiet_parse",
        "//third_party:absl",
        "//third_party:grpc",
        "//third_party:protobuf",
        "//third_party/grpc_services:health",
        "//third_party/grpc_services:reflection",
    ],
)
