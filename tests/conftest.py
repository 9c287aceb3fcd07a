import signal

import pytest

pytest.register_assert_rewrite("harness")
# A shell starts a background command with SIGINT ignored, and the ranks would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

from harness.fixtures import *  # noqa: E402, F403
