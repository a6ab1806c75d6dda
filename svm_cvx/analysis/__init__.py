"""What solutions tell: agreement, comparison, support sets and leave-one-out."""
