"""The answer to "what would training give?", from raw rows to a page."""
