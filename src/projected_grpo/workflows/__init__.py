"""Chains of stages: the probe, the queue, the sweep and the benchmark."""
