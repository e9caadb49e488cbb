#!/usr/bin/env bash
# Tokenize a corpus with a Slurm job array. Submit it again to resume, with any array size.
#
#     sbatch experiments/clusters/tokenize.sbatch manifest.jsonl /scratch/codes
#
# Run `codeclab info qwen` on the login node first if the compute nodes have no network.
#SBATCH --array=0-15
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
exec codeclab tokenize "$1" -o "$2" --part slurm "${@:3}"
