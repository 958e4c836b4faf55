"""What MUTLASS builds for MP31."""
