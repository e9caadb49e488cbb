#!/usr/bin/env bash
# Start a Ray cluster on a Slurm job's nodes, and run one command on it. Submit it again to resume.
#
#     sbatch experiments/clusters/ray.sbatch sweep experiments/rvq_shape.py
#     sbatch experiments/clusters/ray.sbatch tokenize manifest.jsonl -o /scratch/codes
#
# Whoever can reach a Ray cluster can run code on it, so this one asks for a token. Slurm sends
# SIGTERM two minutes before the time limit, and a sweep's runs save their checkpoints.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This script runs on the job's first node. Slurm stops every node's Ray when the job ends.
head=$SLURMD_NODENAME
ray start --head --port 6379 --include-dashboard false
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes "$others" --ntasks "$others" --exclude "$head" --no-kill \
        ray start --address "$head:6379" --block &
fi
exec codeclab "$@" --ray "$head:6379"
