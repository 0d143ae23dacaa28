defaults:
  - default

probe:
  _target_: deepperm.app.probing.OnlineProbe
  root: ${data.root}
  size: 128
