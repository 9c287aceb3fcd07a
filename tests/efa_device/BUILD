package(default_visibility = ["//tests:__subpackages__"])

# See README.md. The library is preloaded into programs of every kind, so it brings in no sanitizer,
# and no libstdc++ that could shadow the program's own.
cc_binary(
    name = "libefa_device.so",
    testonly = True,
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "control.cc",
        ],
    ),
    copts = ["-fno-sanitize=all"],
    linkopts = [
        "-nodefaultlibs",  # A sanitizer's runtime is one of them.
        "-l:libstdc++.a",
        "-lc",
        "-lgcc_s",
        "-lgcc",
        "-Wl,--exclude-libs,ALL",
        "-Wl,-soname,libefa_device.so",
    ],
    linkshared = True,
)

# Links the device into a test, which then needs no LD_PRELOAD.
cc_library(
    name = "control",
    testonly = True,
    srcs = [
        "control.cc",
        ":libefa_device.so",
    ],
    hdrs = ["control.h"],
    # The pinned toolchain's GNU linker does not find the device's libgcc_s, which the loader does.
    linkopts = ["-Wl,--allow-shlib-undefined"],
    alwayslink = True,
)
