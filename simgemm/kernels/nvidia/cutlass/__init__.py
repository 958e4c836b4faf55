"""What CUTLASS builds for Hopper: its rules, the tilings within them, and the code of one."""
