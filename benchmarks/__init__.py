"""Speed, and audit and guard on public rewards. Not part of the wheel; `./run bench` runs them."""
