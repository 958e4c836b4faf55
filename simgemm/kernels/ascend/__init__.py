"""Huawei Ascend's kernels."""
