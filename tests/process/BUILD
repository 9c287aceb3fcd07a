# test_guest.py builds this as a library to preload. The target compiles and lints it.
cc_library(
    name = "thread_limit",
    testonly = True,
    srcs = ["thread_limit.c"],
)
