"""Where the journal, the pipelines and the tokens are kept."""
