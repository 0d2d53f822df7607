"""What users hand over, whatever it is for: tables, messages and pairs."""
