"""Other tools' logs. Each format has a file, whose `recognises` knows its rows and whose `read` gives its rollouts."""
