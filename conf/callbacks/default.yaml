# Add any Lightning callback as +callbacks.NAME._target_=CLASS.
save_minutes: 10 # last.ckpt is also saved after each epoch, and on a signal
