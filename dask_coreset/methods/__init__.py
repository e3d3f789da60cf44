"""The methods that build a coreset, written as steps that do no I/O."""
