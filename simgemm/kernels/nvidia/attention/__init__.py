"""The schedules and rules that Hopper's attention kernels share."""
