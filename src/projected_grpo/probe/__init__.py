"""The probe of the hack direction, and its gates."""
