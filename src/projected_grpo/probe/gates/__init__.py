"""The probe's gates, one file each. `stages` finds their runs, and `uat` judges and prints them all."""
