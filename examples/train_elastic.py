"""Trains a small model while ranks are killed and added, with no checkpoint.

Start it two to eight times, kill some, and start more:

    MUSTER_ROOT=127.0.0.1:29400 MUSTER_LAST_CALL=1s python train_elastic.py --steps 3000
"""

import argparse
import hashlib
import time

import numpy as np

import muster

FEATURES, HIDDEN = 8, 16


def gradient(weights, step, rank):
    """Of the squared error of a network with one hidden layer, on this rank's batch."""
    first, second = weights[:-HIDDEN].reshape(FEATURES, HIDDEN), weights[-HIDDEN:]
    inputs = np.random.default_rng([step, rank]).normal(size=(32, FEATURES))
    hidden = np.tanh(inputs @ first)
    error = hidden @ second - np.sin(inputs[:, 0])
    back = inputs.T @ (np.outer(error, second) * (1 - hidden**2))
    return np.append(back, hidden.T @ error) / len(inputs), np.mean(error**2)


def catch_up(comm, weights, step):
    """Returns the weights and the step of the rank that has got furthest."""
    steps = comm.all_gather(np.array(step))
    return comm.broadcast(weights.copy(), root=int(steps.argmax())), int(steps.max())


def train(job, steps, pause):
    weights, step = np.random.default_rng(0).normal(0, 0.3, (FEATURES + 1) * HIDDEN), 0
    while comm := job.form():
        try:
            weights, step = catch_up(comm, weights, step)
            print(f"rank {comm.rank} of {comm.size} at step {step}", flush=True)
            newcomers = 0
            while not newcomers and step < steps:
                own, _ = gradient(weights, step, comm.rank)
                time.sleep(pause)
                # Ranks may hear of a newcomer at different times, so they average the news.
                total = comm.all_reduce(np.append(own, job.waiting()), "avg")
                # A death may let the call succeed on some ranks only. Those are then a step ahead,
                # and catch_up brings the others there.
                weights, step = weights - 0.05 * total[:-1], step + 1
                newcomers = total[-1]
            # Nobody may finish the job while another rank still needs a round to catch up.
            if step == steps and job.agree(True):
                return weights
        except (muster.PeerFailedError, muster.MismatchError, muster.AbortedError):
            continue
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--pause", type=float, default=0.01, help="seconds that a step takes")
    options = parser.parse_args()
    with muster.Job(2, 8) as job:
        weights = train(job, options.steps, options.pause)
    if weights is None:
        print("the job has finished without this spare")
    else:
        loss = gradient(weights, options.steps, 0)[1]
        print(f"loss {loss:.4f}, weights {hashlib.sha256(weights).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
