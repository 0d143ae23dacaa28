# metrics.csv is always written. This adds nothing, and sends nothing anywhere.
_target_: deepperm.app.tracking.Tracker
