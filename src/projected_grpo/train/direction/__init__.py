"""The hack direction: pairs, extraction, its file, projection and token scores."""
