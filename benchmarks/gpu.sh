#!/usr/bin/env bash
# The GPU tests, Darknet-53 trainings on up to three datasets and the throughput benchmarks, in under ten minutes.
# It runs from the checkout and installs nothing. Packages that a machine lacks can be put in data/site.
set -u
cd "$(dirname "$0")/.."
export YOLODATA_DATASETS="${YOLODATA_DATASETS:-$PWD/data}"
export PYTHONPATH="$PWD:$PWD/cli:$PWD/data/site"
python="${PYTHON:-python3}"
out="${OUT:-runs}/gpu-$(date +%s)"
mkdir -p "$out"
failed=0

step() {
    timeout "$1" "$python" "${@:2}" 2>&1 | tee -a "$out/log.txt"
    [ "${PIPESTATUS[0]}" = 0 ] || failed=1
}

train_and_evaluate() {
    step 8 -m yolo_cli.yolodata_app convert "$YOLODATA_DATASETS/$1" -o "$out/$1.parquet"
    step 55 -m yolo_cli.yolov3_app train "$out/$1.parquet" --time 45 --out "$out/$1"
    step 25 -m yolo_cli.yolov3_app eval --weights "$out/$1" --out "$out/$1-eval"
}

step 100 -m pytest -q tests/gpu
train_and_evaluate bccd
step 100 benchmarks/gpu_detect.py --weights "$out/bccd/best.safetensors"
step 120 benchmarks/gpu.py
for name in aquarium visdrone; do
    [ -d "$YOLODATA_DATASETS/$name" ] && train_and_evaluate "$name"
done
rm -f "$out"/*/*.safetensors  # A gigabyte; the figures are what this is for.
exit "$failed"
