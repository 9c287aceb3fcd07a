package(default_visibility = ["//visibility:public"])

exports_files(["example.csv"])

cc_library(
    name = "rules",
    srcs = [
        "rules.cc",
        "sheet.cc",
    ],
    hdrs = [
        "rules.h",
        "sheet.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = ["//third_party:boost"],
)

cc_binary(
    name = "libnccl-tuner-muster-csv.so",
    srcs = ["csv.cc"],
    linkshared = True,
    deps = [
        ":rules",
        "//collectives/tuner:abi",
        "//third_party:boost",
    ],
)

cc_binary(
    name = "libnccl-tuner-muster-minimal.so",
    srcs = ["minimal.c"],
    linkshared = True,
    deps = ["//collectives/tuner:abi"],
)

filegroup(
    name = "plugins",
    srcs = [
        ":libnccl-tuner-muster-csv.so",
        ":libnccl-tuner-muster-minimal.so",
    ],
)
