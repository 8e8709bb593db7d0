#!/bin/bash
# Trains until the run is done, through time limits and preemptions:
#   sbatch examples/train.sbatch run.toml --out /shared/runs/big
#SBATCH --nodes 2 --ntasks-per-node 2 --cpus-per-task 32 --time 4:00:00
#SBATCH --signal USR1@300
#SBATCH --requeue --open-mode append

# Slurm sends this on a preemption, after which it requeues the job itself, and on scancel.
trap 'exit 143' TERM

result=$(srun --cpus-per-task "$SLURM_CPUS_PER_TASK" weft train "$@" --resume --json) || exit
echo "$result"
if grep -q '"stopped": *true' <<<"$result"; then scontrol requeue "$SLURM_JOB_ID"; fi
