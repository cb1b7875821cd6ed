"""Writing datasets and dense targets for other tools."""
