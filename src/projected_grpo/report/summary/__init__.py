"""`summary`: every training run under `--out`, ranked. Arms and labels come from the runs."""
