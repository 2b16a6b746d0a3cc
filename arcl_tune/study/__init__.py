"""Records on disk, Optuna proposals and the Ray Tune driver."""
