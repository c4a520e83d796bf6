"""The exact second stage: a suffix-array index, and placing reads with it."""
