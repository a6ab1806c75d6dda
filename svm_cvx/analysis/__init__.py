"""What results tell: agreement, comparison, sensitivity, support sets and leave-one-out."""
