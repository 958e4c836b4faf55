"""From a Hugging Face `config.json` to the structure of its model, for the families that are known."""
