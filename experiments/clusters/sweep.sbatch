#!/usr/bin/env bash
# Run a sweep with a Slurm job array. Submit it again to resume.
#
#     sbatch experiments/clusters/sweep.sbatch experiments/rvq_shape.py
#
# Slurm sends SIGTERM two minutes before the time limit, and the run saves a checkpoint.
#SBATCH --array=0-3
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
exec codeclab sweep "$@" --part slurm
