"""The pipeline language: from the text of files to checked definitions, and its templates."""
