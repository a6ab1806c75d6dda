"""What a checked point tells: blame, common mistakes and missing numbers. Nothing here changes a verdict."""
