#!/usr/bin/env bash
# Tokenize a corpus on every host of a TPU pod. Run it again to resume.
#
#     experiments/clusters/tokenize_tpu.sh my-pod us-central2-b gs://b/manifest.jsonl gs://b/codes
#
# Each host needs codeclab[tpu,gcs]. The two bounds make a host with four chips a pod of its own,
# so that it goes on when another stops. For one with eight chips, set CHIPS=2,4,1.
set -euo pipefail
pod=$1 zone=$2
gcloud compute tpus tpu-vm ssh "$pod" --zone "$zone" --worker all --command \
    "TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=${CHIPS:-2,2,1} \
    $(printf '%q ' python3 -m codeclab tokenize "$3" -o "$4" --part jax "${@:5}")"
