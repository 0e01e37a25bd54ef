"""The pure side of loadplan: the language, the transition tables and the rules of flow."""
