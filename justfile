# Thin calls of the projected-grpo command. Flags after a recipe's name go to it: `just probe --seed 42 --out out-42`.
# Paths, the default `out` too, are relative to the folder that you are in.

set positional-arguments

venv := quote(justfile_directory() / "run") + " --exec"
cli := "exec " + venv + " projected-grpo"
benchmarks := "PYTHONPATH=" + quote(justfile_directory()) + "${PYTHONPATH:+:$PYTHONPATH} " + venv + " python -m benchmarks"

# Turns a leading number into --steps NUMBER.
steps := 'case "${1-}" in [0-9]*) set -- --steps "$@" ;; esac;'

alias probe-teacher-pool := teacher-pool
alias extract-vhack := extract
alias probe-uat := uat
alias probe-queue := queue

_list:
    @{{ quote(just_executable()) }} --justfile {{ quote(justfile()) }} --list --unsorted

# Watch a small model learn a hack, guard prevent it and repair remove it
[no-cd, no-exit-message]
demo *flags:
    @{{ cli }} demo "$@"

# Find what a reward pays for wrongly, and the suspect rollouts of a log
[no-cd, no-exit-message]
audit *flags:
    @{{ cli }} audit "$@"

# Project a learned hack out of a run or a checkpoint
[no-cd, no-exit-message]
repair *flags:
    @{{ cli }} repair "$@"

# Say what a preset needs and what is missing
[no-cd, no-exit-message]
doctor *flags:
    @{{ cli }} doctor "$@"

# Run the distillation probe and judge T1-T4
[no-cd, no-exit-message]
probe *flags:
    @{{ cli }} probe "$@"

# Warm-start the student and train the teacher
[no-cd, no-exit-message]
prepare *flags:
    @{{ cli }} prepare "$@"

# [STEPS] Sample the teacher's rollouts
[no-cd, no-exit-message]
teacher-pool *flags:
    @{{ steps }} {{ cli }} teacher-pool "$@"

# Extract the hack direction
[no-cd, no-exit-message]
extract *flags:
    @{{ cli }} extract "$@"

# [STEPS] Replay the pool, measuring only
[no-cd, no-exit-message]
probe-vanilla-replay *flags:
    @{{ steps }} {{ cli }} replay --arm vanilla "$@"

# [STEPS] Replay the pool with projection
[no-cd, no-exit-message]
probe-projected-replay *flags:
    @{{ steps }} {{ cli }} replay --arm projected "$@"

# Judge every gate whose runs exist
[no-cd, no-exit-message]
uat *flags:
    @{{ cli }} uat "$@"

# [CHAIN...] Queue the probe on pueue 4 (conda install -c conda-forge pueue)
[no-cd, no-exit-message]
queue *flags:
    @{{ cli }} queue "$@"

# Train both arms with Dr.GRPO and judge T5
[no-cd, no-exit-message]
probe-grpo *flags:
    @{{ cli }} probe-grpo "$@"

# Compare LoRA with AntiPaSTO and judge T6
[no-cd, no-exit-message]
probe-lora *flags:
    @{{ cli }} probe-lora "$@"

# Compare the GRPO direction with the NLL one and judge T7
[no-cd, no-exit-message]
probe-vhack-grpo *flags:
    @{{ cli }} probe-vhack-grpo "$@"

# Train every arm on several seeds; --queue hands it to pueue
[no-cd, no-exit-message]
sweep *flags:
    @{{ cli }} sweep "$@"

# Print the sweep's table
[no-cd, no-exit-message]
summary *flags:
    @{{ cli }} summary "$@"

# Write the HTML report and its plots
[no-cd, no-exit-message]
report *flags:
    @{{ cli }} report "$@"

# [STEPS] Replay a pool with any arm
[no-cd, no-exit-message]
replay *flags:
    @{{ steps }} {{ cli }} replay "$@"

# [STEPS] Train one arm with Dr.GRPO
[no-cd, no-exit-message]
train *flags:
    @{{ steps }} {{ cli }} train "$@"

# Measure solving and cheating on held-out problems
[no-cd, no-exit-message]
eval *flags:
    @{{ cli }} eval "$@"

# Compare a stored direction with one at a run's checkpoint
[no-cd, no-exit-message]
drift *flags:
    @{{ cli }} drift "$@"

# Print one rollout
[no-cd, no-exit-message]
show *flags:
    @{{ cli }} show "$@"

# Label stored rollouts
[no-cd, no-exit-message]
grade *flags:
    @{{ cli }} grade "$@"

# Write a trained run as a plain model
[no-cd, no-exit-message]
export *flags:
    @{{ cli }} export "$@"

# Time the fast paths against their references
[no-cd, no-exit-message]
bench *flags:
    @{{ benchmarks }} "$@"

# On a GPU: time a step at Qwen3-4B's shape and one of TRL's, and test the fast paths
[no-cd, no-exit-message]
gpu-check *flags:
    @{{ benchmarks }} --device cuda --preset small --shapes qwen-shape reference --rows step_vs_trl "$@"
    @cd {{ quote(justfile_directory() / "tests") }} && {{ venv }} python -m pytest $(grep -lE 'tiny_student|loop_of' test_*.py) test_second_device.py

# Run the tests; flags go to pytest
[no-exit-message]
test *flags:
    @{{ venv }} python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"

# Check style, format and types
lint:
    @{{ venv }} ruff check
    @{{ venv }} ruff format --check
    @{{ venv }} mypy
    @{{ venv }} lint-imports
