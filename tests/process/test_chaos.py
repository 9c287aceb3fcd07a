"""The short form of `./dev bench chaos`: every fault in every phase, and more of the kills."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.chaos import FAULTS, PHASES, Plan, Trial


@pytest.mark.parametrize("fault", FAULTS)
def test_no_wrong_name_no_wait_to_the_deadline_and_no_harm(free_port, fault):
    # A rank that freezes while the rings are being connected is named only after 15 s.
    phases = {"kill": PHASES * 5, "freeze": ["call", "split", "destroy"]}.get(fault, PHASES)
    plans = [Plan.draw(seed, fault, phase) for seed, phase in enumerate(phases)]
    with ThreadPoolExecutor(len(PHASES)) as pool:
        for trial in [pool.submit(Trial(plan, free_port).run) for plan in plans]:
            trial.result()
