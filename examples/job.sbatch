#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#
#   sbatch job.sbatch ./train --epochs 3
#
# Rank, size, root and the expected hosts all come from Slurm. For a program that does not use
# Muster itself, add --roll-call after "muster run".

# A secret of this job's own. srun hands it to every task.
MUSTER_TOKEN=$(head -c 24 /dev/urandom | base64)
export MUSTER_TOKEN

srun muster run -- "$@"
