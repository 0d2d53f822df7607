"""Other trainers' logs."""
