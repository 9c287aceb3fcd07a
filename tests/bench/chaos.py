"""Seeded kills, stops and suspensions of ranks, roots and daemons. Exits 1 on a wrong outcome."""

import argparse
import collections
import contextlib
import functools
import sys
from concurrent.futures import ThreadPoolExecutor

from harness.chaos import FAULTS, PHASES, Plan, Trial
from harness.ports import claim_port


def attempt(plan):
    """Returns the trial, and whether its outcome was right."""
    with contextlib.ExitStack() as claims:
        trial = Trial(plan, functools.partial(claim_port, claims))
        try:
            trial.run()
        except AssertionError as error:
            print(f"WRONG: {error}\n", flush=True)
            return trial, False
    return trial, True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=12, help="how many run side by side")
    parser.add_argument("--fault", choices=FAULTS, help="only this one")
    parser.add_argument("--phase", choices=PHASES, help="only this one")
    flags = parser.parse_args()
    seeds = range(flags.first_seed, flags.first_seed + flags.faults)
    plans = [Plan.draw(seed, flags.fault, flags.phase) for seed in seeds]
    with ThreadPoolExecutor(flags.jobs) as pool:
        outcomes = list(pool.map(attempt, plans))
    counts = collections.Counter((plan.fault, plan.phase) for plan in plans)
    print(f"{'':12}", *(f"{phase:>12}" for phase in PHASES))
    for fault in FAULTS:
        print(f"{fault:12}", *(f"{counts[fault, phase]:12}" for phase in PHASES))
    strangers = sum(trial.strangers for trial, _ in outcomes)
    print(f"{strangers} ranks were not judged: the root was lost before they had reached it")
    wrong = [trial.plan.seed for trial, right in outcomes if not right]
    print(f"{len(wrong)} wrong outcomes in {len(plans)} faults", *wrong)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
