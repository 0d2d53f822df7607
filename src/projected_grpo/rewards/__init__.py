"""Problems, logs and rewards as users have them. Never imports torch."""
