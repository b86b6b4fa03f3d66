"""What users type and save: sizes and shape lists."""
